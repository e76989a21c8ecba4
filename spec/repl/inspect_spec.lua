local lg = require("luagrad")
local support = require("spec.repl.support")

local function by_name(profile)
  local ops = {}
  for _, op in ipairs(profile.ops) do
    ops[op.name] = { op.calls, op.bytes }
  end
  return ops
end

describe("lg.profile", function()
  it("counts calls and bytes by op, in both passes, and passes results on", function()
    local x = lg.ones({ 1000 }, { requires_grad = true })
    local profile, result = lg.profile(function(n)
      x:exp():exp():sum():backward()
      return n
    end, 7)
    local ops = by_name(profile)
    assert.same(
      { 7, { 2, 8000 }, { 1, 4 }, { 2, 8000 } },
      { result, ops.exp, ops.sum, ops["exp backward"] }
    )
    assert.is_true(profile.peak_bytes >= 12000 and profile.ops[1].seconds <= profile.seconds)
    assert.matches("\nexp backward +2 +[%d.]+ %a+ +[%d.]+%% +7.81 KiB\n", tostring(profile))
  end)

  it("sees a compiled function's own kernels", function()
    local x, f = lg.ones(10), lg.compile(function(t) return t:exp():tanh() * 2 end)
    f(x)
    assert.same({ fused = { 1, 40 } }, by_name((lg.profile(f, x))))
  end)

  it("nests, and leaves out other coroutines", function()
    local x, inner = lg.ones(1), nil
    local outer = lg.profile(function()
      inner = lg.profile(lg.exp, x)
      coroutine.wrap(lg.sin)(x)
      x:exp()
    end)
    assert.same({ { exp = { 1, 4 } }, { exp = { 2, 8 } } }, { by_name(inner), by_name(outer) })
  end)
end)

describe("lg.dot", function()
  --- Each edge between labels, as Graphviz reads them.
  local function edges_of(text)
    local script = [[E { printf("%s -> %s\n", $.tail.label, $.head.label) }]]
    local edges =
      support.lines(("printf %%s %s | gvpr %s"):format(support.quote(text), support.quote(script)))
    for i, edge in ipairs(edges) do
      edges[i] = edge:gsub("<br/>.-</font>", "")
    end
    table.sort(edges)
    return edges
  end

  it("draws each op once, with named leaves and constants", function()
    local model = lg.nn.Sequential({ lg.nn.Linear(2, 2, { bias = false }) })
    local y = model(lg.ones(1, 2))
    assert.same({
      "[1].weight -> linear",
      "constant -> linear",
      "linear -> mul",
      "linear -> mul",
      "mul -> sum",
    }, edges_of(lg.dot((y * y):sum(), { names = model })))
  end)

  it("keeps a name as text", function()
    local x = lg.ones({ 1 }, { requires_grad = true })
    local text = lg.dot(x:exp(), { names = { ['>];"\\N\255'] = x } })
    local drawn = support.shell(("printf %%s %s | dot -Tsvg"):format(support.quote(text)))
    assert.matches(">&gt;];&quot;\\N?</text>", drawn, 1, true)
  end)

  it("stops at the nearest nodes of a deep graph", function()
    local y = lg.ones({ 1 }, { requires_grad = true })
    for _ = 1, 3000 do
      y = y + 1
    end
    local text = lg.dot(y)
    assert.equal(2000, select(2, text:gsub("%->", "")))
    assert.matches("add (from more)", text, 1, true)
  end)
end)
