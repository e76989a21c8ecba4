local support = require("spec.repl.support")

local CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_U, UP = "\1", "\3", "\4", "\18", "\21", "\27[A"
local function pasted(text) return "\27[200~" .. text .. "\27[201~" end

describe("the REPL on a terminal", function()
  local folder, repl
  local function open(environment)
    repl = support.terminal(("XDG_STATE_HOME=%s/state %s"):format(folder, environment or ""))
  end
  before_each(function()
    folder = support.new_folder()
    open()
  end)
  after_each(function()
    if not repl.is_closed then repl:close() end
    support.remove(folder)
  end)

  it("edits a line", function()
    assert.equal("42\n", repl:enter("* 7" .. CTRL_A .. "6 "))
    assert.equal("5\n", repl:enter("#'é€'"))
  end)

  it("completes globals, locals, fields and tensor methods", function()
    repl:enter("local weights = lg.ones(2, 3); model = nn.Linear(3, 2)")
    assert.equal("6\n", repl:enter("weig\t:nume\t()"))
    assert.equal("{2, 3}\n", repl:enter("mode\t.wei\t.sha\t"))
    assert.equal("2\n", repl:enter("#model:param\t()"))
    assert.equal("6\n", repl:enter("weights:exp():nume\t()"))
    assert.equal("true\n", repl:enter("lg.opti\t.Adade\t ~= nil"))
  end)

  it("lists the choices, and draws the line again", function()
    repl:press("lg.cum\t")
    assert.matches(
      "cumprod +cumsum",
      repl:expect("lg> lg.cum"):match("\n.*") or repl:expect("lg> lg.cum")
    )
  end)

  it("keeps history from line to line, and from one start to the next", function()
    repl:enter("100 + 1")
    repl:enter("200 + 2")
    assert.equal("101\n", repl:enter(UP .. UP))
    repl:close()
    open()
    assert.equal("202\n", repl:enter(UP .. UP))
    repl:press(CTRL_R .. "100\r")
    repl:expect("101\n")
  end)

  it("recalls a statement of several lines as one, also after a new start", function()
    for _, line in ipairs({ "for i = 1, 2 do -- twice", "", "  print(i * 111)", "end" }) do
      repl:enter(line)
    end
    for _ = 1, 2 do
      repl:press(UP .. "\r")
      repl:expect("111\n222\n")
      repl:close()
      open()
    end
  end)

  it("completes paths in strings and after %run", function()
    os.execute(("mkdir %s/scripts"):format(folder))
    support.write(folder .. "/scripts/é one.lua", "print(6 * 7)")
    support.write(folder .. "/scripts/.hidden", "")
    assert.equal("42\n", repl:enter(("%%run %s/scr\t\t"):format(folder)))
    assert.equal("42\n", repl:enter(("s = '\"'; dofile('%s/scr\t\t')"):format(folder)))
  end)

  for name, loop in pairs({
    ["an empty loop"] = "while true do end",
    ["a compiled loop in another chunk"] = "load('for i = 1, 1e18 do s = i end')()",
    ["a loop that catches errors"] = "while true do pcall(function() while true do end end) end",
    ["a loop of ops under a mode"] = "lg.no_grad(function() while true do x:exp() end end)",
    ["a coroutine"] = "coroutine.wrap(function() while true do end end)()",
    ["a wait for input"] = "io.read()",
  }) do
    it("stops " .. name .. " at Ctrl-C, and keeps the variables", function()
      repl:enter("local x = lg.ones({ 2 }, { requires_grad = true })")
      for round = 1, 2 do
        repl:press(("local n = %d; print('go' .. 'ing'); %s\r"):format(round, loop))
        repl:expect("going")
        os.execute("sleep 0.05")
        repl:press(CTRL_C)
        repl:expect("interrupted")
        repl:expect("lg> ")
        assert.equal(round .. "\ttrue\n", repl:enter("n, x:exp().requires_grad"))
      end
    end)
  end

  it("stops a compiled loop during and after a run of LuaJIT's profiler", function()
    for _, call in ipairs({ "start('f', function() end)", "stop()" }) do
      repl:enter("require('jit.profile')." .. call)
      repl:press("print('go' .. 'ing'); while true do end\r")
      repl:expect("going")
      os.execute("sleep 0.05")
      repl:press(CTRL_C)
      repl:expect("interrupted")
      repl:expect("lg> ")
    end
  end)

  it("drops unfinished input at Ctrl-C", function()
    repl:enter("for i = 1, 3 do")
    repl:press("print(")
    repl:expect("print(")
    os.execute("sleep 0.05")
    repl:press(CTRL_C)
    repl:expect("lg> ")
    assert.equal("2\n", repl:enter("1 + 1"))
  end)

  it("leaves at Ctrl-D, unless that ends unfinished input", function()
    repl:enter("for i = 1, 3 do")
    repl:press(CTRL_D)
    repl:expect("lg> ")
    repl:press("abc" .. CTRL_U .. CTRL_D)
    assert.equal(0, repl:close(true))
  end)

  it("takes a pasted block, with tabs and a chain of methods", function()
    repl:press(
      pasted(
        "local function f(n)\r\tlocal tos\t= n\r\r\treturn tos\rend\r"
          .. "local y = lg.ones(f(3))\r  :sum()\r  :item()"
      )
    )
    repl:expect(":item()")
    repl:enter("")
    assert.equal("3\n", repl:enter("y"))
  end)

  it("takes lines that arrive at once from a terminal that does not mark pastes", function()
    repl:press(
      "local sum = 0\r" .. ("for i = 1, 3 do\r\tsum = sum + i\rend\r"):rep(50) .. "sum * 1001\r"
    )
    repl:expect("300300")
  end)

  it("stops a pasted block at its first error", function()
    repl:press(pasted("a = 1\rerror('sto' .. 'p')\ra = 2\r"))
    repl:expect("stop")
    repl:expect("lg> ")
    assert.equal("1\n", repl:enter("a"))
  end)

  it("uses colour unless NO_COLOR is set", function()
    local function has_color()
      repl:enter("lg.plot({ a = { 1, 2 }, b = { 2, 1 } }), 1, lg.plot.image(lg.eye(2))")
      repl:enter("nothing()")
      repl:enter("?sum")
      return repl.all:find("\27%[[%d;]*m") ~= nil
    end
    assert.is_true(has_color())
    repl:close()
    open("NO_COLOR=1")
    assert.is_false(has_color())
  end)
end)
