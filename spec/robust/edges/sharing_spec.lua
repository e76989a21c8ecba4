-- Faults of shared and overwritten memory, looked for in every case of the op table.
local Trial = require("spec.ops.support.trial")
local helper = require("spec.helper")
local lg = require("luagrad")
local tensors = require("spec.ops.support.tensors")

local map = tensors.map

-- Records a case on new leaves, and gives all its inputs, the leaves, the results and their seeds.
local function record(trial)
  local inputs = map(trial.inputs, function(x)
    x = x:clone():to(helper.device)
    x.requires_grad = tensors.is_float(x)
    return x
  end)
  local results = {}
  for _, y in ipairs(trial:run(inputs)) do
    results[#results + 1] = y.requires_grad and y or nil
  end
  return inputs, Trial.floats(inputs), results, Trial.directions(results, 1)
end

local function backward(results, seeds)
  for i, y in ipairs(results) do
    y:backward(seeds[i], { retain_graph = true })
  end
end

local function gradients_of(leaves)
  return map(leaves, function(x) return x.grad and x.grad:clone() or lg.zeros_like(x) end)
end

-- Some views cannot be written through.
local function overwrite(x) return pcall(lg.no_grad, lg.fill_, x, 1) end

local CHECKS = {}

CHECKS["is right or an error after an input or a result is overwritten"] = function(trial, expected)
  for place = 1, math.huge do
    local inputs, leaves, results, seeds = record(trial)
    local target = inputs[place] or results[place - #inputs]
    if not target then break end
    overwrite(target)
    local ok, message = pcall(backward, results, seeds)
    if ok then
      tensors.expect_all("tensor " .. place, gradients_of(leaves), expected)
    else
      assert(message:find("overwritten"), message)
    end
  end
end

CHECKS["shares no memory, and is added to"] = function(trial, expected)
  local inputs, leaves, results, seeds = record(trial)
  backward(results, seeds)
  backward(results, seeds)
  tensors.expect_all("twice", gradients_of(leaves), map(expected, function(g) return g * 2 end))
  for _, x in ipairs(leaves) do
    x.grad = nil
  end
  backward(results, seeds)
  local others = lg.encode({ inputs, results, seeds })
  for i, x in ipairs(leaves) do
    if x.grad then
      tensors.expect("gradient " .. i, x.grad, expected[i])
      x.grad:fill_(7)
    end
  end
  assert(lg.encode({ inputs, results, seeds }) == others, "writing a gradient changed a value")
end

describe("every op's gradient", function()
  for name, check in pairs(CHECKS) do
    it(name, function()
      local faults, count = {}, 0
      for _, cases in ipairs(require("spec.ops.support.cases")) do
        for _, case in ipairs(cases) do
          local trial = Trial.new(case)
          local _, leaves, results, seeds = record(trial)
          if results[1] and not case.skip.gradient then
            backward(results, seeds)
            local ok, problem = pcall(check, trial, gradients_of(leaves))
            faults[#faults + 1], count = not ok and case[1] .. ": " .. problem or nil, count + 1
          end
        end
      end
      assert(count > 200 and #faults == 0, table.concat(faults, "\n"))
    end)
  end
end)

describe("tangents", function()
  it("share no memory with each other, or with the direction", function()
    local x = lg.ones({ 2 }, { device = helper.device })
    local function tangents(a, direction)
      return (
        select(2, lg.jvp(function(b) return { b + 1, b + 2, b:reshape(2) } end, a, direction))
      )
    end
    for _, f in ipairs({ tangents, lg.compile(tangents) }) do
      local direction = x * 3
      for _, tangent in ipairs(f(x, direction)) do
        helper.holds(tangent, { 3, 3 })
        tangent:zero_()
      end
      helper.holds(direction, { 3, 3 })
    end
  end)
end)

describe("a write whose source overlaps its target", function()
  -- Each is given the target, and the source: the same tensor, or a copy of it.
  -- stylua: ignore
  local WRITES = {
    function(x, y) x:copy_(y:t()) end,
    function(x, y) x:sub_(y:flip(2)) end,
    function(x, y) x:mul_(y[1]) end,
    function(x, y) x:div_(y[{ 1, 2 }]) end,
    function(x, y) x:add_(y[{ {}, { 1, 1 } }], { alpha = 2 }) end,
    function(x, y) x:fill_(y[{ 2, 2 }]):add_(1) end,
    function(x, y) x[{ { 2, -1 } }] = y[{ { 1, -2 } }] end,
    function(x, y) x[{ {}, { 1, -2 } }] = y[{ {}, { 2, -1 } }] end,
    function(x, y) x[{ { -1, 1, step = -1 } }] = y end,
    function(x, y) x[y[1]:argsort(1, { descending = true })] = y end,
    function(x, y) x[y:gt(0)] = y[{ 1, 3 }] end,
    function(x, y) x:diagonal():add_(y[2]) end,
  }

  it("acts as if the source were copied first, eager or compiled", function()
    local function fresh()
      return map(
        WRITES,
        function() return lg.range(1, 70 * 70):reshape(70, 70):to("float32"):to(helper.device) end
      )
    end
    local function write_all(targets, sources)
      for i, write in ipairs(WRITES) do
        write(targets[i], (sources or targets)[i])
      end
    end
    local expected, eager, compiled = fresh(), fresh(), fresh()
    write_all(expected, fresh())
    write_all(eager)
    lg.compile(write_all)(compiled)
    tensors.expect_all("eager", eager, expected)
    tensors.expect_all("compiled", compiled, expected)
  end)

  it("is refused through an expanded view", function()
    for _, write in ipairs({ unpack(WRITES, 1, 11) }) do
      local base = lg.ones({ 1, 3 }, { device = helper.device })
      helper.raises(function() write(base:expand(3, 3), base:expand(3, 3) * 2) end, "expanded")
      helper.holds(base, { 1, 1, 1 })
    end
  end)
end)
