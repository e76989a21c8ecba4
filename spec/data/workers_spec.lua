local helper = require("spec.helper")
local lg = require("luagrad")
local process = require("spec.robust.support.process")
local support = require("spec.data.support")
local batches, listed, raises = lg.data.batches, support.listed, helper.raises

local function noisy(i)
  return lg.randn(2) + i, math.random(), { i, name = "n" .. i, odd = i % 2 == 1 }
end

--- A thread leaves the system's count a moment after it has finished.
local function wait_for_threads(count)
  local deadline = os.time() + 20
  while process.status("Threads") > count do
    assert(os.time() < deadline, "a worker is still running")
    require("luagrad.internal.native").lg_sleep(0.001)
  end
end

local function run_script(source)
  return process.with_folder(function(folder)
    process.write(folder .. "/script.lua", 'local lg = require("luagrad")\n' .. source)
    return process.run(("timeout 60 bin/luagrad %s/script.lua; echo ended $?"):format(folder))
  end)
end

describe("workers", function()
  it("give the batches and draws of no workers, from any batch on", function()
    local function pass(workers, start, seed)
      local options = { samples = 11, size = 2, shuffle = true, seed = seed, start = start }
      options.workers, options.transform = workers, function(x, ...) return x * lg.rand(1), ... end
      return listed(noisy, options)
    end
    local all = pass(nil, 1, 7)
    assert.same(all, pass(1, 1, 7))
    assert.same(all, pass(3, 1, 7))
    assert.same({ unpack(all, 4) }, pass(2, 4, 7))
    assert.are_not.same(all[1][2], all[2][2])
    assert.are_not.same(all[1][2], pass(0, 1, 8)[1][2])
  end)

  it("follow lg.seed without a seed, with new draws in each pass", function()
    local function two_passes(workers)
      lg.seed(3)
      math.randomseed(3)
      local options = { samples = 2, workers = workers }
      return { listed(noisy, options), listed(noisy, options), lg.rand(1):item(), math.random() }
    end
    local alone = two_passes(0)
    assert.same(alone, two_passes(1))
    assert.are_not.same(alone[1], alone[2])
    math.randomseed(3)
    assert.equal(math.random(), alone[4])
  end)

  it("prepare no batch before the start", function()
    local function late(i) return i > 4 and i or error("it was skipped") end
    local options = { samples = 6, size = 2, start = 3, workers = 2 }
    assert.same({ 5, 6 }, support.visited(late, options):totable())
  end)

  it("copy upvalues, globals and objects, and read tensors in place", function()
    local rows, count = lg.range(1, 6):reshape(2, 3):transpose(1, 2), 0
    local Shift = {}
    Shift.__index = Shift
    function Shift:apply(x) return x + self.self.by end
    local shift = setmetatable({ by = 10 }, Shift)
    shift.self = shift
    local function bump() count = count + 1 end
    local exp, insert = lg.exp, table.insert
    local function sample(i)
      local before, list = count, {}
      bump()
      insert(list, (function() return SCALE end)()) -- luacheck: ignore
      return shift:apply(rows[i]) * list[1] * exp(lg.zeros(1)), count - before
    end
    setfenv(sample, { SCALE = 2 })
    local x, bumps = batches(sample, { samples = 3, size = 3, workers = 1 })()
    assert.same({ { 22, 28 }, { 24, 30 }, { 26, 32 } }, x:totable())
    assert.same({ { 1, 1, 1 }, 0 }, { bumps:totable(), count })
  end)

  it("make their own tokenizer", function()
    local model = { type = "WordLevel", vocab = { a = 0, b = 1 }, unk_token = "a" }
    local tokenizer = lg.tokenizer.new({ model = model, pre_tokenizer = { type = "Whitespace" } })
    local function sample() return lg.tensor(tokenizer:encode("b a")) end
    assert.same({ { 2, 1 } }, batches(sample, { samples = 1, workers = 1 })():totable())
  end)

  it("keep a tensor that the function holds, when a sample is not stacked", function()
    local cache = {}
    local function sample()
      cache[1] = cache[1] or lg.ones(2)
      return cache[1]
    end
    local function first(list) return list[1][1]:add_(1) end
    local found = support.visited(sample, { samples = 3, workers = 1, collate = first })
    assert.same({ 2, 2, 2, 2, 2, 2 }, found:totable())
  end)

  it("raise a sample's error in its turn, at the loop's line and with its name", function()
    local function sample(i) return i == 3 and lg.ones(2) + lg.ones(3) or i end
    local dataset = lg.data.dataset(sample, 9, function(i) return "file" .. i end)
    for workers = 0, 2, 2 do
      local pass, line = batches(dataset, { workers = workers }), debug.getinfo(1, "l").currentline
      assert.same({ 1, 2 }, { pass():item(), pass():item() })
      local message = raises(function() pass() end, "{2}", "{3}")
      local start = ("workers_spec.lua:%d: batches: sample 3 (file3): "):format(line + 2)
      assert.truthy(message:find(start, 1, true), message)
      local raising = batches(
        function() error({ code = 5 }) end,
        { samples = 1, workers = workers }
      )
      assert.same({ false, { code = 5 } }, { pcall(raising) })
    end
  end)

  it("name what cannot be copied", function()
    local waiting, remote = coroutine.create(print), lg.zeros(1, { device = "meta" })
    local function first_of(sample)
      return function() batches(sample, { samples = 1, workers = 1 })() end
    end
    raises(first_of(function() return waiting end), "waiting", "a coroutine")
    raises(first_of(function() return remote end), "remote", "on meta")
    raises(first_of(function() return coroutine.create(print) end), "a sample", "a coroutine")
  end)

  it("end with the pass, at an error, on close and when collected, and leak nothing", function()
    local cores = lg.get_threads()
    finally(function() lg.set_threads(cores) end)
    lg.set_threads(1)
    local threads, live = process.status("Threads"), helper.settled_bytes()
    local function started(last)
      local rows = lg.ones(50, 1000)
      local pass = batches(
        function(i) return i <= last and rows[i] or nil end,
        { samples = 50, workers = 2 }
      )
      pass()
      return pass
    end
    local ends = {
      function(pass)
        repeat
        until not pass()
      end,
      function(pass) pass.close() end,
      function() end,
    }
    for i, finish in ipairs(ends) do
      local pass = { started(50) }
      finish(pass[1])
      if i == #ends then pass[1] = nil end -- luacheck: ignore
      helper.settled_bytes()
      wait_for_threads(threads)
    end
    assert.is_false(pcall(started(1)))
    wait_for_threads(threads)
    assert.is_true(helper.settled_bytes() <= live)
  end)

  it("copy a global that is read through _G", function()
    rawset(_G, "OFFSET", 5)
    local pass = batches(function(i) return i + (_G.OFFSET or 0) end, { samples = 1, workers = 1 })
    local first = pass()
    rawset(_G, "OFFSET", nil)
    pass:close()
    helper.holds(first, { 6 })
  end)

  it("go on in both processes after a fork", function()
    local options = { samples = 12, seed = 1 }
    local expected = support.visited(noisy, options):narrow(1, 2, 11)
    options.workers = 2
    local pass = batches(noisy, options)
    pass()
    local function check_rest()
      local rest = {}
      for x in pass do
        rest[#rest + 1] = x
      end
      assert(lg.equal(lg.cat(rest), expected))
    end
    process.isolated(check_rest, { loses_threads = true })
    check_rest()
  end)

  it("let the process end while they work", function()
    for _, ending in ipairs({ "os.exit(3)", "os.exit(3, true)" }) do
      assert.equal(
        "ended 3\n",
        run_script([[
        local function sample() return (lg.randn(200, 200) ^ 2):sum() end
        pass = lg.data.batches(sample, { samples = 1e6, size = 20, workers = 2 })
        pass()
      ]] .. ending)
      )
    end
  end)

  it("let Ctrl-C end a wait for a sample that never comes", function()
    local output = run_script([[
      for _ in lg.data.batches(function()
        local ffi = require("ffi")
        ffi.cdef("int getpid(void); int kill(int, int); unsigned sleep(unsigned);")
        ffi.C.kill(ffi.C.getpid(), 2)
        ffi.C.sleep(100)
      end, { samples = 1, workers = 1 }) do end
    ]])
    assert.truthy(output:find("interrupted.*ended 1\n"), output)
  end)
end)
