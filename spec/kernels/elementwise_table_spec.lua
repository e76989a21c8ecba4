local support = require("spec.repl.support")

describe("the build", function()
  local function generate(partials)
    local op = ('\nLG_SCALAR_OP(trial, 2, FLOAT, a * b, %s, "A trial.")'):format(partials)
    local command = "(cat kernels/elementwise.def; echo %s) | %s src/generate/elementwise.lua"
    return support.shell(command:format(support.quote(op), arg[-1]))
  end

  it("takes a new op of the elementwise table", function()
    local output, status = generate('"h = g * (a >= 1e-3); " "h * b, 0"')
    assert.equal(0, status)
    assert.matches("function ops.trial(a, b)", output, 1, true)
  end)

  it("fails on a partial that is misspelt", function()
    for partials, problem in pairs({
      ['"g * sqare(b), g"'] = "there is no sqare",
      ['"g * c, g"'] = "there is no c",
      ['"g * (b, g"'] = "syntax",
      ['"g * maximum(a), g"'] = "maximum takes 2 arguments",
      ['"g * exp, g"'] = "exp",
      ['"g * b"'] = "there are 1, not 2",
      ['"g * b, a"'] = "partial 2 lacks g",
    }) do
      local output, status = generate(partials)
      assert.equal(1, status)
      assert.matches("^kernels/elementwise.def: the partials of trial: [^\n]*" .. problem, output)
    end
  end)
end)
