local lg = require("luagrad")
local process = require("spec.robust.support.process")

local function draw() return lg.rand({ 2 }, { dtype = "float64" }):sum():item() end

-- The output of a new process: its own draw, and one from each of two children that it forks first.
local function family(start)
  local script = ([[
    local lg, ffi = require("luagrad"), require("ffi")
    ffi.cdef("int fork(void); int wait(int *); void _exit(int);")
    local draw = function() return lg.rand({ 2 }, { dtype = "float64" }):sum() end
    %s
    for i = 1, 3 do
      local child = i < 3 and ffi.C.fork() or 0
      if child == 0 then print(draw():item()); io.stdout:flush(); ffi.C._exit(0) end
      ffi.C.wait(nil)
    end]]):format(start)
  local paths = ("package.path, package.cpath = %q, %q "):format(package.path, package.cpath)
  local draws = {}
  for line in process.run("luajit -e " .. process.quote(paths .. script)):gmatch("[^\n]+") do
    draws[#draws + 1] = assert(tonumber(line), line)
  end
  return draws
end

describe("processes", function()
  for name, start in pairs({
    ["have not drawn yet"] = "",
    ["have drawn"] = "draw()",
    ["draw in a compiled function"] = "draw = lg.compile(draw); draw()",
    ["only seeded their batches"] = "lg.data.batches(lg.ones(4), {size=2, shuffle=true, seed=1})",
  }) do
    it("draw their own numbers if they " .. name, function()
      local seen, count = {}, 0
      for _ = 1, 2 do
        for _, value in ipairs(family(start)) do
          count, seen[value] = count + (seen[value] and 0 or 1), true
        end
      end
      assert.equal(6, count)
    end)
  end

  it("keep a seed, even 0, across a fork", function()
    lg.seed(0)
    local value = tonumber(tostring(draw()))
    assert.same({ value, value, value }, family("lg.seed(0)"))
  end)

  it("keep a state that was restored", function()
    local draws = family('lg.set_rng_state(lg.tensor({ 1, 77, 3 }, { dtype = "int64" }))')
    assert.same({ draws[1], draws[1], draws[1] }, draws)
  end)
end)
