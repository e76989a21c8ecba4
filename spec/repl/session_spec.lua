local support = require("spec.repl.support")

local function typed(input, expected_status)
  local output, status = support.luagrad("", input)
  assert.equal(expected_status or 0, status, output)
  return output
end

describe("the REPL, with input piped in,", function()
  it("prints expressions, with no prompt, and holds the last in _", function()
    assert.equal('3\n6\n1\tnil\t"a"\nnil\n1\n', typed("1 + 2\n_ * 2\n1, nil, 'a'\nnothing\n_"))
    assert.equal("2\n7\n5\n", typed("a = 1; a + 1\na + 5;\n=7\nlocal _, b = 1, 2\nreturn 5"))
  end)

  it("keeps locals as Lua would", function()
    assert.equal(
      "1\t2\tnil\n",
      typed("local x = 1\nlocal function f() return x end\nlocal x = 2\nf(), x, _G.x")
    )
    assert.equal(
      "2\tnil\n",
      typed("local n\nfunction bump() n = (n or 0) + 1 end\nbump() bump()\nn, _G.n")
    )
    assert.equal(
      "nil\tnil\t3\n",
      typed("do local a = 1 end\nfor i = 1, 2 do local b = i end local c = 3\na, b, c")
    )
    assert.equal(
      '"local y"\tnil\t1\n',
      typed("local s, type = 'local y', 1 -- local z\ns, y, type")
    )
  end)

  it(
    "tells a declaration from the statement after it",
    function() assert.equal("nil\t1\t1\n", typed("local a b = 1\na, b, _G.b")) end
  )

  it("lets compiled code see a later assignment to a local", function()
    local input =
      "local k = 1\nfunction f() local s = 0 for _ = 1, 1000 do s = s + k end return s end\n"
    assert.equal("1000\n2000\n", typed(input .. "f()\nk = 2\nf()"))
  end)

  it("goes on when a variable takes one of Lua's own names", function()
    local input = "debug, error, pairs, table, tostring, type = 1, 2, 3, 4, 5, 6\n"
      .. "{ error }\nlg.ones(2):matmul(lg.ones(3))\n%who\ntype = nil\ntype(1)"
    assert.matches(
      '^{ 2 }\nstdin:1: matmul: [^\n]*\ndebug +1\n.*type +6\n"number"\n$',
      typed(input, 1)
    )
    assert.equal("7\n", typed("shared = 7\nloadstring('return shared')()"))
  end)

  it("continues unfinished input", function()
    assert.equal(
      "3\n6\na\nb\n",
      typed("1 +\n2\nfunction f(x)\n\nreturn 2 * x -- twice\nend\nf(\n3)\n[[a\nb]]")
    )
    assert.matches("unfinished statement", typed("if true then", 1))
  end)

  it(
    "reads a file saved on Windows",
    function() assert.equal("3\n", typed("\239\187\191local x = 1\r\nx +\r\n2\r\n")) end
  )

  it("runs a failing line once, and keeps what it had done", function()
    local output =
      typed("n = 0\nfunction f() n = n + 1 error('no') end\nf()\nlocal a = 5 f()\nn, a", 1)
    assert.equal(("stdin:1: no\n  in f, at stdin:1\n"):rep(2) .. "2\t5\n", output)
    assert.matches("^stdin:1: matmul: [^\n]*\n$", typed("lg.ones(2, 3):matmul(lg.ones(2, 3))", 1))
    assert.matches("^stdin:1: unfinished string[^\n]*\n1\n$", typed("x = 'a\n1", 1))
    assert.equal("{ code = 1 }\n", typed("error({ code = 1 })", 1))
    assert.matches("^stdin:1: index: ", typed("lg.ones(2)[0] -- as in Python", 1))
  end)

  it("ends with the status 1 after any error, however it ends", function()
    assert.matches("no\n2\n$", typed("error('no')\n1 + 1\nexit\n3", 1))
    assert.equal(1, select(2, support.luagrad("-i -e 'error()'", "x = 1")))
    assert.equal(1, select(2, support.luagrad("-i missing.lua", "x = 1")))
    assert.equal("false\tnil\n", typed("pcall(error)"))
  end)

  it("says what to write for habits from Python and Torch7", function()
    local habits, hints = { "x:view(2)", "lg.arange(2)", "x += 1", "x:sum(dim=1)", "x[:, 1]" }, {}
    local output = typed("x = lg.ones(2)\n" .. table.concat(habits, "\n") .. "\nf('a != b' 1)", 1)
    for hint in output:gmatch("hint: [^\n]-write (%S+)") do
      hints[#hints + 1] = hint
    end
    assert.same({ "x:reshape", "lg.range", "x", "options", "x[{" }, hints)
  end)

  it("escapes bytes that are not text, and cuts long strings between characters", function()
    assert.equal('"\\255é\\000\\194\\155"\n', typed([["\255é\0\194\155"]]))
    assert.matches('^"x[é]+é"%.%.%. %(2000001 bytes%)\n$', typed("'x' .. ('é'):rep(1e6)"))
    assert.is_true(#typed("text = ('a line\\n'):rep(1e6); text, { text }") < 11000)
  end)

  it(
    "never shows a float that is not zero as 0",
    function() assert.matches("^4.0000e%-05  1.0000e%+00\n", typed("lg.tensor({ 4e-5, 1 })")) end
  )

  it("prints nested tables, in order, and ends on cycles and long lists", function()
    assert.equal(
      '{ 1, { 2 }, [5] = true, a = "x\\n", ["b c"] = {} }\n',
      typed("{ 1, { 2 }, ['b c'] = {}, a = 'x\\n', [5] = true }")
    )
    assert.equal("{ self = <cycle> }\n", typed("t = {}; t.self = t; t"))
    assert.matches(
      "60, %.%.%. 940 more,\n}",
      typed("lg.range(1, 1000):totable()"):gsub(",\n  ", ", "),
      nil
    )
    assert.equal(
      "{\n  b = 1 1 [float32 {2} on cpu],\n  n = 123456,\n  w = [float32 {30, 30} on cpu],\n}\n",
      typed("{ w = lg.ones(30, 30), b = lg.ones(2), n = 123456 }")
    )
  end)

  it("aligns a tensor, and names the op that made it", function()
    local output =
      typed("x = lg.tensor({ { 1.5, -20 }, { 300, 4 } }, { requires_grad = true })\n-x\nx:sum()")
    assert.equal(
      "  -1.5000    20.0000\n-300.0000    -4.0000\n[float32 {2, 2} on cpu, from neg]\n"
        .. "285.5000 [float32 {} on cpu, from sum]\n",
      output
    )
  end)

  it("folds a wide tensor into columns, and shows the ends of a large one", function()
    assert.matches("^ 10 [ %d]*  25\n 26 .*\n 90 [ %d]* 100\n", typed("lg.range(10, 100)"))
    for _, shape in ipairs({
      "2000",
      "100, 100",
      "10, 10, 20",
      "10, 10, 10, 10",
      ("2, "):rep(15) .. 2,
    }) do
      local output = typed(("lg.zeros(%s)"):format(shape))
      assert.is_true(output:find("...", 1, true) and select(2, output:gsub("\n", "")) < 100)
    end
    assert.matches(
      "%[10, 10%]\n.* 10000\n%[int64",
      typed("lg.range(1, 10000):reshape(10, 10, 10, 10)")
    )
  end)

  it("has %who, %time and %profile", function()
    assert.equal("a  1\nx  [float32 {2} on cpu]\n", typed("local x = lg.ones(2)\na = 1\n%who"))
    assert.matches("^1\n[%d.]+ [num]?s %(CPU .*%)\n1\n$", typed("n = 0\n%time n = n + 1; n\nn"))
    assert.matches("\nexp +2 ", typed("%profile for i = 1, 2 do\nlg.ones(2):exp()\nend"))
    assert.matches("^[%d.]+ [num]?s a run .*\ntrue\n$", typed("n = 0\n%timeit n = n + 1\nn > 6"))
    assert.matches("there is no %%what", typed("%what", 1))
  end)

  it("answers questions by name, by value and by word", function()
    local cumprod = typed("?cumprod")
    assert.matches("^lg.cumprod%(x, dim%?, options%?%).*%.dtype.*Example:", cumprod)
    assert.equal(
      cumprod:rep(4),
      typed("x, f = lg.ones(1), lg.cumprod\n?lg.cumprod\n?x:cumprod\nf?\n? cumprod()")
    )
    assert.matches(
      "^Optimizer:step",
      typed("o = lg.optim.SGD(nn.Linear(1, 1):parameters())\n?o.step")
    )
    assert.matches("^lg.nn.Linear%(", typed("?Linear"))
    assert.matches("^f%(a, %.%.%.%)", typed("function f(a, ...) end\n?f"))
    assert.matches("lg.max_pool2d", typed("?pool"))
    assert.matches("\n +%.points ", typed("lg.plot??"))
    assert.matches("nothing is known about zzz", typed("?zzz"))
    assert.equal(typed("?"), typed("help"))
  end)
end)

describe("the luagrad command", function()
  local folder
  setup(function() folder = support.new_folder() end)
  teardown(function() support.remove(folder) end)
  local function script(text)
    support.write(folder .. "/a script.lua", text)
    return support.quote(folder .. "/a script.lua")
  end

  it("runs a script with its arguments", function()
    local path =
      script("#!/usr/bin/env luagrad\nprint(arg[0]:match('[^/]*$'), #arg, lg.ones(2):numel(), ...)")
    assert.same({ "a script.lua\t2\t2\t-i\ta b\n", 0 }, { support.luagrad(path .. " -i 'a b'") })
    assert.same({ "x\n", 0 }, { support.luagrad("- x", "print(...)") })
  end)

  it("runs each -e in order, and stops at an error", function()
    assert.same({ "1\n", 0 }, { support.luagrad("-e 'a = 1' -e 'print(a)'", "print('not read')") })
    assert.same(
      { "luagrad: (command line):1: no\n", 1 },
      { support.luagrad([[-e 'error("no")' -e 'print(1)']]) }
    )
    assert.same({ "luagrad: { code = 1 }\n", 1 }, { support.luagrad("-e 'error({ code = 1 })'") })
    assert.same({ "", 7 }, { support.luagrad("-e 'os.exit(7)'") })
  end)

  it("gives a script the hints that the prompt gives", function()
    for text, hint in pairs({
      ["local x = 1\nx += 1\nprint(x ** 2)"] = "write x = x + y",
      ["local x = torch.ones(2)"] = "for torch, write lg",
      ["lg.ones(2):view(1, 2)"] = "for view, write x:reshape",
    }) do
      local output, status = support.luagrad(script(text))
      assert.equal(1, status)
      assert(output:find("\n  hint: " .. hint, 1, true), output)
      assert.equal(1, select(2, output:gsub("hint:", "")))
    end
  end)

  it("gives -i and %run a script's locals", function()
    local path = script("local a = ... or 'none'\nreturn a")
    assert.equal(
      '"given"\t2\n',
      (support.luagrad("-i -e 'local b = 2' " .. path .. " given", "a, b"))
    )
    assert.equal('"none"\n', typed("%run " .. folder .. "/a script.lua\na"))
  end)

  it("names a missing script or a wrong option", function()
    local output, status = support.luagrad("missing.lua")
    assert.matches("cannot open missing.lua", output)
    assert.equal(1, status)
    assert.same(
      { "luagrad: unknown option --wat; see luagrad --help\n", 2 },
      { support.luagrad("--wat") }
    )
  end)

  it("runs from an odd folder, and says why when it cannot", function()
    local function start(name, parts)
      local root = support.quote(folder .. "/" .. name)
      local command = "mkdir -p ROOT/bin && cp bin/luagrad ROOT/bin && for part in %s; do "
        .. 'ln -s "$PWD/$part" ROOT; done && env -u LUA_PATH -u LUA_CPATH ROOT/bin/luagrad -v'
      return (support.shell((command:format(parts):gsub("ROOT", function() return root end))))
    end
    assert.matches("^luagrad %d", start("it's é %1", "lua build"))
    assert.matches("^luagrad: [^\n]*has a ; or a %?\n$", start("why?", "lua build"))
    assert.matches("^luagrad: [^\n]*run make\n$", start("unbuilt", "lua"))
    assert.matches("^luagrad: [^\n]*do not copy it[^\n]*\n$", start("copied", ""))
    assert.matches("LuaJIT is needed", (support.shell("LUAGRAD_LUAJIT=lua5.1 bin/luagrad")))
  end)

  it("shows its version and its usage", function()
    assert.equal("luagrad " .. require("luagrad").version .. "\n", (support.luagrad("--version")))
    assert.matches("^usage: luagrad", (support.luagrad("--help")))
  end)

  it("has a doctor, who says how to get what is missing", function()
    local output, status =
      support.shell("CC=/missing LUAGRAD_ISA=none " .. support.COMMAND .. " doctor")
    assert.equal(0, status)
    assert.matches("missing +C compiler +[^\n]*install the packages gcc", output)
    local broken = support.shell("CC='cc -include absent.h' " .. support.COMMAND .. " doctor")
    assert.matches("missing +C compiler .*absent%.h", broken)
    assert.matches("ok +C compiler +[^\n]*%d%.%d", (support.luagrad("doctor")))
    for _, row in ipairs({
      "ok +vector instructions",
      "ok +threads",
      "ok +BLAS +OpenBLAS",
      "CUDA",
      "ok +libedit2",
    }) do
      assert.matches(row, output)
    end
  end)
end)
