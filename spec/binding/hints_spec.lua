-- Hints for other libraries' spellings, in code that the luagrad command does not run.
local helper = require("spec.helper")
local lg = require("luagrad")

local function run(source)
  local prelude = "local lg, nn, x, model = ... "
  return assert(loadstring(prelude .. source, "=user"))(lg, lg.nn, lg.ones(2), lg.nn.Sequential())
end

-- A function reads fields in another way after its first 256 constants.
local MANY_CONSTANTS = ""
for i = 1, 300 do
  MANY_CONSTANTS = MANY_CONSTANTS .. ("do local _ = 'c%d' end "):format(i)
end

it("a dtype that is spelt as in PyTorch is that dtype, and not a missing option", function()
  assert.equal("float64", lg.zeros(2, { dtype = lg.float64 }).dtype)
  assert.equal("int64", lg.ones(2):to(lg.long).dtype)
end)

describe("a hint", function()
  it("comes with the error, at the user's line", function()
    for source, ours in pairs({
      ["x:view(1, 2)"] = "x:reshape",
      ["return x:view(x and 1 or 2, unpack({ 2 }))"] = "x:reshape",
      ["local y = ({ x })[1]:view(x:view(2):numel(), ...)"] = "x:reshape",
      ["x.T:matmul(x)"] = "x:t()",
      ["print(lg.arange(5))"] = "lg.range",
      ["nn.Sequential():add(nn.ReLU())"] = "nn.Sequential({ a, b })",
      ["model:cuda()"] = 'model:to("cuda")',
      ["nn.utils.clip_grad_norm_({}, 1)"] = "lg.optim.clip_grad_norm",
      ["lg.optim.clip_grad_norm_({}, 1)"] = "lg.optim.clip_grad_norm",
      ["lg.data.DataLoader(x)"] = "lg.data.batches",
      ["lg.data.batches(x, { batch_size = 2 })"] = "size",
      ["lg.attention(x, x, x, { is_causal = true })"] = "causal",
      ["lg.optim.SGD({ x }, { learningRate = 1 })"] = "lr",
    }) do
      for _, before in ipairs({ "", MANY_CONSTANTS }) do
        local function attempt() run(before .. "\n" .. source) end
        helper.raises(attempt, "user:2: ", "\n  hint: for ", ", write " .. ours)
      end
    end
  end)

  it("leaves a test for a field alone", function()
    for _, source in ipairs({
      "return x.view",
      "if x.view then return x:view(2) end",
      "return x.view and x:view(2)",
      "local f = x.view if f then return f(x) end",
      "local utils = nn.utils if utils then utils = utils.clip end",
      "return (lg.arange or type)(1) ~= 'number' or nil",
      "return assert(type(model.add) == 'nil' and x.view == nil) and nil",
      "do local _ = x.view end tostring(x)",
      "for _, name in ipairs({ 'view' }) do return x[name] end",
      "if model.cuda then\nmodel:cuda()\nend",
      "model.add = function() end return model:add()",
    }) do
      assert.is_nil(run(source), source)
      assert.is_nil(run(MANY_CONSTANTS .. source), source)
    end
  end)

  it("names an option only where there is one", function()
    local message = helper.raises(
      function() lg.ones(2):sum(1, { batch_size = 2 }) end,
      "batch_size"
    )
    assert.is_nil(message:find("hint:"))
  end)

  it("is for a name that is missing, and names only what exists", function()
    local spellings = require("luagrad.internal.spellings")
    local roots = { lg = lg, nn = lg.nn, x = lg.ones(1), model = lg.nn.Sequential() }
    local owners = { tensor = roots.x, module = roots.model, optim = lg.optim, data = lg.data }
    owners.lg, owners.nn, owners.global = lg, lg.nn, {}
    for place, owner in pairs(owners) do
      for name, ours in pairs(spellings[place]) do
        assert.is_nil(owner[name], name)
        for root, path in ours:gmatch("(%l+)([.:][%w_.]+)") do
          local found = roots[root]
          for field in found and path:gmatch("[%w_]+") or function() end do
            found = found[field]
            assert.is_not_nil(found, ours)
          end
        end
      end
    end
  end)
end)
