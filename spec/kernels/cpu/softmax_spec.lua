local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random, lines_are, each_line = support.random, support.lines_are, support.each_line

local function map(line, f)
  local result = {}
  for i, x in ipairs(line) do
    result[i] = f(x, i)
  end
  return result
end

local function sum(line)
  local total = 0
  for _, x in ipairs(line) do
    total = total + x
  end
  return total
end

local function log_softmax(line)
  local log_total = math.log(sum(map(line, math.exp)))
  return map(line, function(x) return x - log_total end)
end

local function softmax(line) return map(log_softmax(line), math.exp) end

local FUNCTIONS = {
  softmax = {
    softmax,
    function(x, g)
      local y = softmax(x)
      local mean = sum(map(y, function(p, i) return p * g[i] end))
      return map(y, function(p, i) return p * (g[i] - mean) end)
    end,
  },
  log_softmax = {
    log_softmax,
    function(x, g)
      local total = sum(g)
      return map(softmax(x), function(p, i) return g[i] - p * total end)
    end,
  },
}

-- Distributions side by side and alone, in whole panels and padded ones.
local SHAPES = { { 2, 5 }, { 37, 10 }, { 20, 128 }, { 3, 1001 }, { 9, 7, 2 } }

describe("the CPU's softmax and cross-entropy", function()
  before_each(function() lg.seed(6) end)

  for _, dtype in ipairs({ "float32", "float64", "float16" }) do
    it("give softmax and its gradient along each dimension in " .. dtype, function()
      for _, shape in ipairs(SHAPES) do
        for dim = 1, #shape do
          for name, references in pairs(FUNCTIONS) do
            local x, g = random(shape, dtype, -4, 4), random(shape, dtype)
            x.requires_grad = true
            local y = lg[name](x, dim)
            y:backward(g)
            lines_are(y, dim, each_line(references[1], dim, x))
            lines_are(x.grad, dim, each_line(references[2], dim, x, g), 3)
          end
        end
      end
    end)

    it("give smoothed losses and their gradient, less the ignored ones, in " .. dtype, function()
      for _, shape in ipairs({ unpack(SHAPES, 1, 4) }) do
        local rows, classes = unpack(shape)
        local x, g = random(shape, dtype, -4, 4), random({ rows, 1 }, dtype)
        local labels = lg.randint(2, classes, { rows, 1 })
        labels[2] = 1
        x.requires_grad = true
        local losses = lg.cross_entropy(
          x,
          labels:flatten(),
          { reduction = "none", label_smoothing = 0.25, ignore_index = 1 }
        )
        losses:backward(g:flatten())
        local function target(label, class)
          return 0.25 / classes + (class == label[1] and 0.75 or 0)
        end
        lines_are(
          losses:unsqueeze(2),
          2,
          each_line(function(line, label)
            local terms = map(
              log_softmax(line),
              function(log, i) return -log * target(label, i) end
            )
            return { label[1] == 1 and 0 or sum(terms) }
          end, 2, x, labels)
        )
        lines_are(
          x.grad,
          2,
          each_line(function(line, label, weight)
            return map(
              softmax(line),
              function(p, i) return label[1] == 1 and 0 or weight[1] * (p - target(label, i)) end
            )
          end, 2, x, labels, g)
        )
      end
    end)
  end

  it("give masked classes nothing, and let a NaN spoil only its own line", function()
    for _, shape in ipairs({ { 20, 9 }, { 3, 200 } }) do
      local x = lg.randn(shape)
      x[{ {}, 3 }] = -math.huge
      x[{ 2, 5 }] = 0 / 0
      lines_are(x:softmax(2), 2, each_line(softmax, 2, x))
    end
  end)
end)
