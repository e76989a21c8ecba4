-- The examples of derivatives, run as a user would.
local function run(name)
  return assert(io.popen(("%s examples/%s.lua 2>&1"):format(arg[-1], name))):read("*a")
end

describe("the example", function()
  it(
    "newton reaches the minimum in a few steps",
    function() assert.matches("step %d  at %(1.000000, 1.000000%)[^\n]*\n$", run("newton")) end
  )

  it("oscillator solves its equation", function()
    local output = run("oscillator")
    assert.is_true((tonumber(output:match("largest error (%S+)")) or 1) < 1e-3, output)
  end)

  it(
    "per_example_gradients gives a gradient an example",
    function()
      assert.matches(
        "{8, 16, 2}.*float32 {8} on cpu.*float32 {1, 16}",
        run("per_example_gradients")
      )
    end
  )
end)
