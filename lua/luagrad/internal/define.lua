-- Makes functions public.
--
-- An *op* runs no user code. Its errors carry its name, and the handles that it made, but for its
-- results and those given to scope.keep, are dropped when it returns. A *caller* may run user code,
-- so it only names its own errors.
local complex_ops = require("luagrad.internal.complex_ops")
local errors = require("luagrad.internal.errors")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local receiver = require("luagrad.internal.receiver")
local scope = require("luagrad.internal.scope")
local state = require("luagrad.internal.state")

local define = {}
local drop_temporaries = scope.drop_temporaries

local function begin()
  if state.unsure then
    state.follow_coroutine()
    if state.frame.before_op then state.frame.before_op(state.frame.context) end
  end
  state.mark = false
  state.in_op = true
  state.unsure = false
end

---@param ... any
---@return any ...
local function succeed(...)
  drop_temporaries(0, ...)
  scope.hand_over()
  state.in_op, state.unsure = false, state.any_mode
  -- The JIT compiler cannot return from a function that takes `...` straight to an xpcall.
  return select(1, ...)
end

--- Ends an op that failed, at whatever instruction: see internal/finally.lua.
---@param problem any
---@return any problem
local function abort(problem)
  if not state.in_op then return problem end
  state.drain()
  succeed()
  return problem
end

---@param name string
---@param ok boolean
---@param ... any
---@return any ...
local function finish(name, ok, ...)
  if not ok then errors.reraise(name, abort((...))) end
  return ...
end

---@param most integer
local function too_many(most)
  errors.fail("takes at most %d argument%s", most, most == 1 and "" or "s")
end

-- Each op is compiled from this text, because the JIT compiler keeps its statistics for each piece
-- of bytecode, and would give up on all the ops that shared one.
local OP = [[
local name, f, state, handle, begin, succeed, abort, finish, drop_temporaries, too_many, type,
  xpcall, refuse_complex = ...
local function run(ARGUMENTS)
  begin()
  if refuse_complex and state.has_complex then refuse_complex(ARGUMENTS) end
  return succeed(f(ARGUMENTS))
end
return function(PARAMETERS)
  GUARD
  if not state.in_op then return finish(name, xpcall(run, abort REST)) end
  if refuse_complex and state.has_complex then refuse_complex(ARGUMENTS) end
  return drop_temporaries(handle.temporary_count, f(ARGUMENTS))
end]]
local bytecodes = {}

---@param arity integer|"..."
---@return string
local function op_bytecode(arity)
  local parts = { PARAMETERS = "...", GUARD = "", REST = ", ..." }
  if arity ~= "..." then
    parts.REST = ""
    for i = 1, arity do
      parts.REST = parts.REST .. ", a" .. i
    end
    parts.PARAMETERS = (parts.REST .. ", extra"):sub(3)
    parts.GUARD = ('if type(extra) ~= "nil" then too_many(%d) end'):format(arity)
  end
  parts.ARGUMENTS = parts.REST:sub(3)
  local source = OP:gsub("%u+", parts)
  return string.dump(assert(loadstring(source, errors.WRAPPER_SOURCE)))
end

--- Returns `f` as an op, without publishing it.
---@generic F: function
---@param name string
---@param f F
---@param is_real? boolean Whether it refuses complex arguments
---@return F
function define.op(name, f, is_real)
  local info = debug.getinfo(f, "u")
  local arity = info.isvararg and "..." or info.nparams
  bytecodes[arity] = bytecodes[arity] or op_bytecode(arity)
  local make = assert(loadstring(bytecodes[arity]))
  local op = make(
    name,
    f,
    state,
    handle,
    begin,
    succeed,
    abort,
    finish,
    drop_temporaries,
    too_many,
    type,
    xpcall,
    is_real and complex_ops.refuse
  )
  errors.name(op, name, true)
  return op
end

local function pass(...) return ... end

--- Returns `f` as a caller, without publishing it.
---@generic F: function
---@param name string
---@param f F
---@return F
function define.caller(name, f)
  -- Not a tail call, so that the name stays on the stack.
  local function caller(...) return pass(f(...)) end
  errors.name(caller, name, false)
  return caller
end

---@param functions table
---@param make fun(name: string, f: function): function
---@param ... table Where to publish them
local function publish(functions, make, ...)
  for name, f in pairs(functions) do
    if type(f) == "function" then
      functions[name] = make(name, f)
      for i = 1, select("#", ...) do
        select(i, ...)[name] = functions[name]
      end
    end
  end
end

---@param name string
---@param f function
---@return function
local function public_op(name, f) return define.op(name, f, not complex_ops.names[name]) end

--- Publishes each function as the op `lg.f` and `x:f`.
---@param ops table
function define.ops(ops) publish(ops, public_op, lg, handle.methods) end

--- Publishes each function as the op `lg.f`.
---@param functions table
function define.functions(functions) publish(functions, public_op, lg) end

--- Publishes each function as the op `x:f`.
---@param methods table
function define.methods(methods) publish(methods, define.op, handle.methods) end

--- Publishes each function as the caller `lg.f`.
---@param callers table
function define.callers(callers) publish(callers, define.caller, lg) end

--- Publishes each function as the caller `lg.f` and `x:f`.
---@param callers table
function define.calling_methods(callers) publish(callers, define.caller, lg, handle.methods) end

--- Turns the functions of a submodule, such as lg.linalg, into ops.
---@generic T: table
---@param module T
---@return T
function define.submodule(module)
  publish(module, define.op)
  return module
end

--- Turns an object's public methods into ops, which check that they are called with a colon.
---@param methods table
---@param field string One that every instance has
---@param callers? table<string, true> The methods that run users' code, or write files
function define.object(methods, field, callers)
  for name, method in pairs(methods) do
    local make = callers and callers[name] and define.caller or define.op
    if not name:find("^_") then
      methods[name] = make(
        name,
        function(self, ...) return method(receiver(self, field, name), ...) end
      )
    end
  end
end

return define
