-- luajit spec/robust/scripts/host.lua SCENE [PATH]
-- Plays a program that embeds luagrad, and prints a digest of its guest's results.
local ffi = require("ffi")
local process = require("spec.robust.support.process")

ffi.cdef([[
  void *luaL_newstate(void);
  void luaL_openlibs(void *state);
  int luaL_loadstring(void *state, const char *code);
  int lua_pcall(void *state, int arguments, int results, int handler);
  const char *lua_tolstring(void *state, int index, size_t *length);
  void lua_close(void *state);
  int pthread_create(unsigned long *thread, void *attributes, void *start, void *argument);
  int pthread_join(unsigned long thread, void *result);
  int host_sigaction(int signal, const void *action, void *previous) asm("sigaction");
  int host_sigmask(int how, const void *mask, void *previous) asm("sigprocmask");
  int fesetround(int mode);
  int fegetmode(void *mode);
  size_t lg_live_bytes(void);
  extern char **environ;
]])
local C = ffi.C

local GUEST = 'require("spec.robust.support.guest")'
local STEPS = 4

local function run_guest(path) return require("spec.robust.support.guest")(STEPS, path) end

local function evaluate(state, code)
  local failed = C.luaL_loadstring(state, code) ~= 0 or C.lua_pcall(state, 0, 1, 0) ~= 0
  local length = ffi.new("size_t[1]")
  local text = ffi.string(C.lua_tolstring(state, -1, length), length[0])
  return failed and error(text, 0) or text
end

local function new_state()
  local state = C.luaL_newstate()
  C.luaL_openlibs(state)
  return state
end

local function live_bytes()
  return tonumber(ffi.load(package.searchpath("luagrad.libluagrad", package.cpath)).lg_live_bytes())
end

-- All that a library has no business changing.
local function surroundings()
  local found, buffer = {}, ffi.new("uint64_t[64]")
  for signal = 1, 64 do
    buffer[0] = 0
    C.host_sigaction(signal, nil, buffer)
    found["handler " .. signal] = tostring(buffer[0])
  end
  C.host_sigmask(0, nil, buffer)
  found["signal mask"], buffer[0] = tostring(buffer[0]), 0
  C.fegetmode(buffer)
  -- On x86-64, the mode comes with six flags that only record what has happened.
  local words = ffi.cast("uint16_t *", buffer)
  found["floating-point mode"] = words[0] .. " " .. math.floor(words[2] / 64)
  for i = 0, math.huge do
    if C.environ[i] == nil then break end
    found[ffi.string(C.environ[i])] = true
  end
  for name, value in pairs(_G) do
    found["global " .. name] = value
    for key, item in pairs(type(value) == "table" and value or {}) do
      found[("field %s.%s"):format(name, key)] = item
    end
  end
  found.metatables = ("%s %s"):format(getmetatable(_G), getmetatable(""))
  found.locale, found.jit, found.hook = os.setlocale(), jit.status(), debug.gethook()
  found["folder and umask"] = process.run("pwd; umask")
  found["open files"] = process.open_files()
  return found
end

local SCENES = { plain = run_guest }

function SCENES.threads()
  local START = [[
    local ffi = require("ffi")
    local start = ffi.cast("void *(*)(void *)", function()
      outcome = select(2, pcall(function()
        for _ = 1, 5 do %s(%d) end
        return %s(%d)
      end))
    end)
    return ("%%.0f"):format(tonumber(ffi.cast("intptr_t", start)))]]
  local states, threads, outcomes = { new_state(), new_state() }, ffi.new("unsigned long[3]"), {}
  for i, state in ipairs(states) do
    -- Each state begins on this thread, moves to its own, and comes back to be closed.
    evaluate(state, ("return %s(2)"):format(GUEST))
    local start = tonumber(evaluate(state, START:format(GUEST, STEPS, GUEST, STEPS)))
    assert(C.pthread_create(threads + i, nil, ffi.cast("void *", start), nil) == 0)
  end
  for i, state in ipairs(states) do
    assert(C.pthread_join(threads[i], nil) == 0)
    outcomes[i] = evaluate(state, "return outcome")
    C.lua_close(state)
  end
  assert(outcomes[1] == outcomes[2], "the threads disagree")
  assert(live_bytes() == 0, "tensors outlive their states")
  return outcomes[1]
end

function SCENES.reopening()
  local outcome, early
  for i = 1, 100 do
    local state = new_state()
    outcome = evaluate(state, ("return %s(%d)"):format(GUEST, i == 100 and STEPS or 2))
    C.lua_close(state)
    assert(live_bytes() == 0, "tensors outlive their state")
    if i == 10 or i == 100 then
      local generated = select(2, process.read("/proc/self/maps"):gsub("luagrad%-kernels", ""))
      local now = ("%d files, %d threads, %d kernels"):format(
        process.open_files(),
        process.status("Threads"),
        generated
      )
      early = early or now
      assert(now == early, ("%s have become %s"):format(early, now))
    end
  end
  return outcome
end

function SCENES.fork()
  local outcome = run_guest()
  process.isolated(function()
    process.attempt("the guest", 20)
    assert(run_guest() == outcome, "the child's results differ")
  end)
  return run_guest()
end

function SCENES.turns()
  local first, second = new_state(), new_state()
  local LOAD = 'lg = require("luagrad"); w = lg.ones({ 2 }, { requires_grad = true })'
  local DRAW = "return lg.encode(lg.rand(4))"
  for _, state in ipairs({ first, second }) do
    evaluate(state, LOAD .. 'return ""')
  end
  assert(evaluate(first, DRAW) ~= evaluate(second, DRAW), "unseeded states draw alike")

  evaluate(first, 'lg.seed(1); return ""')
  evaluate(second, 'lg.seed(1); return ""')
  assert(evaluate(first, DRAW) == evaluate(second, DRAW), "the states share a generator")

  local RECORDS = "return tostring((w * 2).requires_grad)"
  evaluate(
    first,
    [[resume = coroutine.wrap(lg.no_grad)
      resume(function() coroutine.yield(); coroutine.yield((w * 2).requires_grad) end)
      return ""]]
  )
  assert(evaluate(second, RECORDS) == "true", "a mode has reached another state")
  evaluate(second, 'return lg.no_grad(tostring, "")')
  assert(evaluate(first, "return tostring(resume())") == "false", "a state has lost its mode")

  -- A gradient rule is held for the engine, which lets go of it while the other state runs.
  local RULE = [[
    held = setmetatable({}, { __mode = "v" })
    do
      local one = 1
      held[1] = function(grad) return grad * one end
      lg.custom_op({ forward = lg.clone, backward = held[1] })(w)
    end
    collectgarbage()
    return ""]]
  local IS_HELD = "lg.empty_cache(); collectgarbage(); return tostring(held and held[1] ~= nil)"
  evaluate(first, RULE)
  evaluate(second, IS_HELD)
  assert(evaluate(first, IS_HELD) == "false", "a state's function is held for ever")
  C.lua_close(first)
  C.lua_close(second)
  return run_guest()
end

function SCENES.reloading()
  local function unload()
    for name in pairs(package.loaded) do
      if name:find("^luagrad") or name:find("guest$") then package.loaded[name] = nil end
    end
  end
  run_guest("reloaded.safetensors")
  local lg = require("luagrad")
  local x, layer = lg.ones(2), lg.nn.Linear(2, 2)
  local function use() return ("%s %s %s"):format(x + 1, layer, lg.encode(layer:state_dict())) end
  local before = use()
  unload()
  assert(use() == before, "old objects differ before the package is loaded again")
  unload()
  assert(require("luagrad").nn.Sequential({ layer })(x):numel() == 2)
  assert(use() == before, "old objects differ")
  return run_guest("reloaded.safetensors")
end

function SCENES.locale(path)
  assert(os.setlocale(""), "cannot set the locale")
  ffi.cdef("char **localeconv(void);")
  assert(ffi.string(C.localeconv()[0]) == ",", "the locale has no decimal comma")
  return run_guest(path)
end

function SCENES.manners(path)
  local TOWARD_ZERO = 0xc00
  math.randomseed(1)
  local first_draw = math.random()
  local function compare(action)
    math.randomseed(1)
    local before = surroundings()
    local outcome, after = action(path), surroundings()
    for _, side in ipairs({ before, after }) do
      for key in pairs(side) do
        assert(before[key] == after[key], key .. " has changed")
      end
    end
    assert(math.random() == first_draw, "Lua's random numbers were used")
    return outcome
  end
  local outcome = compare(run_guest)
  C.fesetround(TOWARD_ZERO)
  compare(run_guest)
  C.fesetround(0)
  return outcome
end

local digest = 0
for byte in SCENES[arg[1]](arg[2]):gmatch(".") do
  digest = (digest * 257 + byte:byte()) % 2147483647
end
print(digest)
