local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random, lines_are, each_line = support.random, support.lines_are, support.each_line

local function gathered(line, index)
  local result = {}
  for i, position in ipairs(index) do
    result[i] = line[position < 0 and #line + 1 + position or position]
  end
  return result
end

local function scattering(adds)
  return function(line, index, source)
    for i, position in ipairs(index) do
      position = position < 0 and #line + 1 + position or position
      line[position] = source[i] + (adds and line[position] or 0)
    end
    return line
  end
end

local function positions(shape, size)
  local index = lg.randint(1, size, shape)
  return lg.where(lg.rand(shape):lt(0.2), -index, index)
end

describe("the CPU's gather and scatter", function()
  before_each(function() lg.seed(4) end)

  for _, dtype in ipairs({ "float32", "float64", "float16", "int8", "int32", "int64" }) do
    it("take a dense index, and one broadcast along rows, in " .. dtype, function()
      local cases = { { { 9, 70 }, 1, 300 }, { { 40, 30 }, 2, 50 }, { { 3, 6, 5 }, 2, 4 } }
      for _, case in ipairs(cases) do
        local shape, dim = case[1], case[2]
        local x = random(shape, dtype, -2, 2)
        local wanted, thin = { unpack(shape) }, { 1, 1, shape[3] and 1 }
        wanted[dim], thin[dim] = case[3], case[3]
        local source = random(wanted, dtype, -2, 2)
        local xs, sources = support.layouts(x), support.layouts(source)
        for _, index in ipairs({
          positions(wanted, shape[dim]),
          positions(thin, shape[dim]):expand(wanted),
        }) do
          local taken = each_line(gathered, dim, x, index)
          local put = each_line(scattering(false), dim, x, index, source)
          local added = each_line(scattering(true), dim, x, index, source)
          for i, laid_out in ipairs(xs) do
            lines_are(laid_out:gather(dim, index), dim, taken, 0)
            lines_are(laid_out:scatter(dim, index, sources[i]), dim, put, 0)
            lines_are(laid_out:scatter_add(dim, index, sources[i]), dim, added)
          end
        end
      end
    end)
  end

  it("name the first bad position, whichever thread meets it", function()
    local index = lg.ones({ 100000 }, { dtype = "int64" })
    index[49000], index[51000] = 77, 88
    helper.raises(function() return lg.ones(5):gather(1, index) end, "77")
  end)

  it("add in the same order for any number of threads", function()
    local index, source = lg.randint(1, 7, { 900, 1 }):expand(900, 200), lg.randn(900, 200)
    support.same_on_any_threads(
      function() return lg.zeros(7, 200):scatter_add(1, index, source) end
    )
  end)
end)
