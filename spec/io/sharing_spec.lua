local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

local function twin(x) return lg.receive(lg.share(x)) end

local function live()
  collectgarbage()
  collectgarbage()
  return lg.memory().live
end

describe("lg.share", function()
  it("gives a tree over the same memory, whatever the layout", function()
    local x = lg.range(1, 24):reshape(2, 3, 4)
    local tree = {
      x:transpose(1, 3)[2],
      x[2][3][4],
      lg.complex(x:to("float32"), -x:to("float32"))[2],
      { name = "a", on = false, empty = lg.zeros(0, 2), wide = lg.ones(1):expand({ 3 }) },
    }
    local received = twin(tree)
    assert.is_true(lg.equal(table.remove(tree, 3), table.remove(received, 3)))
    assert.same(support.plain(tree), support.plain(received))
    assert(received[2]:data() == tree[2]:data())
    received[2]:fill_(-1)
    assert.equal(-1, x[2][3][4]:item())
    assert.is_false(twin(lg.ones({ 2 }, { requires_grad = true }) * 2).requires_grad)
  end)

  it("frees the memory when its last user has gone", function()
    local before = live()
    local held = { lg.share(lg.ones(1000)) }
    held[1] = twin(lg.receive(held[1]))
    assert.equal(before + 4000, live())
    assert.equal(1000, held[1]:sum():item())
    held[1] = nil
    pcall(lg.share, { lg.ones(1000), print })
    assert.equal(before, live())
  end)

  it("lets the tape and compiled functions see the other side's writes", function()
    local x, w = lg.ones(3), lg.ones({ 3 }, { requires_grad = true })
    local early, other = (x * w):sum(), twin(x)
    local late = (x * w):sum()
    other:add_(1)
    assert.has_error(function() early:backward() end)
    assert.has_error(function() late:backward() end)

    local weight, input = lg.ones(64, 64), lg.ones(8, 64)
    local product = lg.compile(function(a) return a:matmul(weight) end)
    product(input)
    product(input)
    other = twin(weight)
    for value = 2, 3 do
      other:fill_(value)
      assert.equal(64 * value, product(input):max():item())
    end
  end)

  it("takes each ticket once", function()
    local first, second = lg.share(lg.zeros(1)), lg.share(lg.ones(1))
    lg.receive(first)
    local third = lg.share(lg.ones(1) * 3)
    for _, ticket in ipairs({ first, "", "-", "luagrad-99999-0", second:sub(1, -2) }) do
      helper.raises(function() return lg.receive(ticket) and nil end, "has been used")
    end
    assert.same({ 1, 3 }, { lg.receive(second):item(), lg.receive(third):item() })
  end)

  it("refuses what could not last or be copied", function()
    for cause, value in pairs({
      ["share a clone"] = lg.from_pointer(ffi.new("float[2]"), { 2 }),
      ["state_dict"] = lg.nn.Linear(1, 1),
      ["a function"] = { print },
      ["no values"] = lg.zeros({ 2 }, { device = "meta" }),
    }) do
      helper.raises(function() return lg.share(value) and nil end, cause)
    end
  end)

  it("passes memory to other threads, and back from states that then close", function()
    local total, tickets, replies = lg.zeros(200), {}, {}
    for i = 1, 200 do
      tickets[i] = lg.share(total[i])
    end
    local dataset = lg.data.dataset(function(i)
      local mine = lg.receive(tickets[i]):fill_(i)
      return lg.share({ mine, lg.ones(50) * i })
    end, 200)
    local function collate(samples) return samples end
    for batch in lg.data.batches(dataset, { size = 1, workers = 3, collate = collate }) do
      replies[#replies + 1] = batch[1][1]
    end
    assert.is_true(lg.equal(total, lg.range(1, 200):to("float32")))
    for i, reply in ipairs(replies) do
      local pair = lg.receive(reply)
      assert(pair[1]:data() == total[i]:data())
      assert.equal(50 * i, pair[2]:sum():item())
    end
    assert.equal(200, #replies)
  end)
end)
