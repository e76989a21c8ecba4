local helper = require "spec.helper"
local lg = require "luagrad"

local SIZE = 100003

local function mean(x) return x:to("float64"):mean():item() end

local function assert_near(value, expected, deviation)
  assert.is_near(expected, value, 4.5 * deviation / math.sqrt(SIZE))
end

describe("random numbers #random", function()
  before_each(function() lg.seed(11) end)

  it("are Philox's, and the whole draw agrees with its single elements", function()
    local program = os.tmpname()
    finally(function() os.remove(program) end)
    local command = "${CC:-cc} -Ikernels -Isrc spec/kernels/random_check.c -o %s -lm"
      .. " -ffp-contract=off"
      .. " -Wl,-rpath,$PWD/build/luagrad -Lbuild/luagrad -lluagrad && %s"
    assert.equal(0, os.execute(command:format(program, program)))
  end)

  it("are uniform below 1 in each dtype", function()
    for dtype, bits in pairs({ bfloat16 = 8, float16 = 11, float32 = 24, float64 = 53 }) do
      local x = lg.rand({ SIZE }, { dtype = dtype }):to("float64")
      assert(x:min():item() >= 0 and x:max():item() < 1)
      assert_near(mean(x), 0.5 - 2 ^ -(bits + 1), 0.29)
      assert_near(mean(x:lt(0.25)), 0.25, 0.44)
    end
  end)

  it("are normal, and neighbours are independent", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local x = lg.randn({ SIZE }, { dtype = dtype })
      for _, edge in ipairs({ -3, -1, 0, 0.5, 2 }) do
        local chance = lg.tensor(edge):ndtr():item()
        assert_near(mean(x:lt(edge)), chance, math.sqrt(chance * (1 - chance)))
      end
      local product = x:narrow(1, 1, SIZE - 1) * x:narrow(1, 2, SIZE - 1)
      assert_near(mean(product), 0, 1)
      assert_near(mean(product * product), 1, 3.5)
    end
  end)

  it("cover a range of integers evenly, however wide", function()
    local dice = lg.randint(-2, 3, { SIZE })
    helper.holds(lg.stack({ dice:min(), dice:max() }), { -2, 3 }, 0)
    assert_near(mean(dice:eq(3)), 1 / 6, 0.38)
    assert_near(mean((lg.randint(-2 ^ 63, 2 ^ 62 - 1024, { SIZE }) % 3):eq(0)), 1 / 3, 0.48)
    assert_near(mean(lg.randint(-2 ^ 63, 2 ^ 62, { SIZE }):lt(0)), 2 / 3, 0.48)
  end)

  it("do not depend on the number of threads", function()
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    local function draw(count)
      lg.set_threads(count)
      lg.seed(5)
      return lg.stack({ lg.rand(SIZE), lg.randn(SIZE), lg.randint(1, 99, { SIZE }):to("float32") })
    end
    assert(lg.equal(draw(1), draw(3)))
  end)
end)
