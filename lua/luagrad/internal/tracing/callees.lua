-- What a traced function calls in place of each function, so that a journal sees all that it does.
local builtins = require("luagrad.internal.tracing.builtins")
local bytecode = require("luagrad.internal.tracing.bytecode")
local errors = require("luagrad.internal.errors")
local hooks = require("luagrad.internal.tracing.hooks")
local origins = require("luagrad.internal.tracing.origins")
local pairs = require("luagrad.internal.pairs")
local shape = require("luagrad.internal.shape")
local watch = require("luagrad.internal.watch")

local exposed, plain = builtins.exposed, builtins.plain
jit.off(true, true)

local MAX_CODES, MAX_DEPTH = 2000, 20
local Site = {}
Site.__index = Site

---@type table<string, string|false> By the code without hooks
local instrumented, instrumented_count = {}, 0

--- A copy of `f` with hooks, which shares its upvalues.
---@param journal luagrad.Journal
---@param f function
---@return function
local function with_hooks(journal, f)
  local code = origins.code(f) --[[@as string]]
  if type(instrumented[code]) == "nil" then
    if instrumented_count == MAX_CODES then
      instrumented, instrumented_count = {}, 0
    end
    instrumented[code], instrumented_count =
      bytecode.instrument(code) or false, instrumented_count + 1
  end
  if not instrumented[code] then
    local info = debug.getinfo(f, "S")
    journal:give_up(
      "the function at %s:%d is too large to follow",
      info.short_src,
      info.linedefined
    )
    return f
  end
  local copy, links = assert(loadstring(instrumented[code])), journal:links(f)
  for i = 1, #links do
    debug.upvaluejoin(copy, i, f, i)
  end
  local site = { journal = journal, origin = origins.of(f).origin, links = links }
  debug.setupvalue(copy, #links + 1, setmetatable(site, Site))
  jit.off(copy)
  local name, is_op = errors.name_of(f)
  if name then errors.name(copy, name, is_op) end
  return setfenv(copy, getfenv(f))
end

--- Whether an op that is given this value could read or run anything of the user's.
---@param site luagrad.Site
---@param value any
---@param depth integer
---@return boolean
local function reaches_out(site, value, depth)
  if type(value) ~= "table" then
    if site.origin == "user" and site.journal:is_foreign(value) then
      site.journal:give_up("it uses %s, whose contents can change unseen", type(value))
    end
    return type(value) == "function"
  end
  local metatable = debug.getmetatable(value)
  site.journal:expose(value)
  if site.journal.node_of[value] or metatable and not shape.is(value) or depth > MAX_DEPTH then
    return true
  end
  for _, item in pairs(value) do
    if type(item) ~= "number" and reaches_out(site, item, depth + 1) then return true end
  end
  return false
end

--- Optimizers and scalers keep state that no trace depends on, so their ops report what matters to
--- internal/watch.lua themselves.
---@param site luagrad.Site
---@param f function An op whose first argument is such an object
---@param ... any
---@return any ...
local function call_method(site, f, ...)
  local journal = site.journal
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    if watch.objects[value] then
      journal:pin(value)
    elseif type(value) == "table" then
      local node = journal.node_of[...]
      if node then journal:give_up("it changes the groups or the state of %s", node.name) end
      journal:read_tree(value)
    end
  end
  if watch.takes_symbols[f] then return f(...) end
  return f(plain(journal, ...))
end

--- An op runs as it is, unless its arguments lead to Lua state.
---@param site luagrad.Site
---@param f function
---@return function
local function leaf(site, f)
  local journal, copy = site.journal, nil
  return function(...)
    if watch.objects[...] then return call_method(site, f, ...) end
    for i = 1, select("#", ...) do
      if reaches_out(site, (select(i, ...)), 1) then
        copy = copy or with_hooks(journal, f)
        return copy(plain(journal, ...))
      end
    end
    return f(plain(journal, ...))
  end
end

---@param site luagrad.Site
---@param f function
---@return function
local function substitute(site, f)
  local journal, info, model = site.journal, origins.of(f), builtins.models[f]
  if model then
    return function(...) return model(site, ...) end
  end
  if info.origin == "impure" then
    journal:give_up(
      "it calls %s",
      errors.name_of(f) or "a function that reads or writes outside Lua"
    )
  elseif info.origin == "builtin" then
    local is_allowed = builtins.is_pure(f) or site.origin ~= "user" and builtins.trusted[f]
    if not is_allowed then journal:give_up("it calls %s", builtins.name(f)) end
  elseif info.is_leaf then
    return leaf(site, f)
  elseif info.origin ~= "opaque" then
    return with_hooks(journal, f)
  end
  return function(...) return f(exposed(journal, ...)) end
end

--- What to call in place of `f`. A value that cannot be called is left to raise its own error.
---@param site luagrad.Site
---@param f any
---@return any
function Site.callee(site, f)
  local journal = site.journal
  if type(f) == "function" then
    local known = journal.callees[site.origin == "user" and "user" or "ours"]
    known[f] = known[f] or journal:as_is(substitute(site, f))
    return known[f]
  end
  local method = journal:metamethod(f, "__call")
  local is_foreign = journal:is_foreign(f)
  if is_foreign and site.origin == "user" then journal:give_up("it calls into C") end
  if not (method or is_foreign) then return f end
  local function call(...)
    if method then return site:callee(method)(f, ...) end
    return f(exposed(journal, ...))
  end
  return journal:as_is(call)
end

for id, name in ipairs(bytecode.HOOKS) do
  Site[id] = hooks[name] or Site[name]
end

--- Site.callee, for code without hooks.
---@param journal luagrad.Journal
---@param f any
---@return function
return function(journal, f)
  return Site.callee(setmetatable({ journal = journal, origin = "user" }, Site), f)
end
