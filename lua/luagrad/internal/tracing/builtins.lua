-- Lua's own functions under a trace: those that depend on nothing but their arguments, and those
-- that reach into tables or call functions, done through a journal. Any other ends the trace.
local handle = require("luagrad.internal.handle")
local hooks = require("luagrad.internal.tracing.hooks")
local pairs = require("luagrad.internal.pairs")
local watch = require("luagrad.internal.watch")

local builtins = {
  -- What the package's own code may call too.
  ---@type table<function, boolean>
  trusted = {},
  -- Each takes a luagrad.Site, and then the function's own arguments.
  ---@type table<function, function>
  models = {},
}
local pure, models = {}, builtins.models
jit.off(true, true)

---@param set table
---@param ... table
local function include(set, ...)
  for _, library in ipairs({ ... }) do
    for _, f in pairs(library) do
      set[f] = true
    end
  end
end
include(pure, math, string, require("bit"), { error, tonumber })
pure[math.random], pure[math.randomseed] = nil, nil
include(builtins.trusted, debug, require("ffi"), jit)
include(builtins.trusted, { collectgarbage, coroutine.running, loadstring, newproxy })

--- What to call a builtin in a message.
---@param f function
---@return string
function builtins.name(f)
  for library, functions in pairs(package.loaded) do
    for name, value in pairs(type(functions) == "table" and functions or {}) do
      if rawequal(value, f) then return (("%s.%s"):format(library, name):gsub("^_G%.", "")) end
    end
  end
  return "a function that is not written in Lua"
end

--- The values, with numbers in place of symbols.
---@param journal luagrad.Journal
---@param ... any
---@return any ...
function builtins.plain(journal, ...)
  if not next(journal.symbols) then return ... end
  local values, count = { ... }, select("#", ...)
  for i = 1, count do
    values[i] = journal:plain(values[i])
  end
  return unpack(values, 1, count)
end
local plain = builtins.plain

--- The same, for code that may also look into the tables among them.
---@param journal luagrad.Journal
---@param ... any
---@return any ...
function builtins.exposed(journal, ...)
  for i = 1, select("#", ...) do
    journal:expose((select(i, ...)))
  end
  return plain(journal, ...)
end

--- Gives `f` a model for when its first argument is a table.
---@param f function? Nothing if this LuaJIT lacks it
---@param model function
local function on_tables(f, model)
  if not f then return end
  models[f] = function(site, ...)
    if type((...)) == "table" then return model(site, ...) end
    return f(plain(site.journal, ...))
  end
end

-- ---- Values

models[assert] = function(_, ...) return assert(...) end
models[select] = function(site, n, ...) return select(site.journal:plain(n), ...) end
models[type] = function(site, ...) return site.journal.symbols[...] and "number" or type(...) end

--- Lets a function of one or two numbers pass a symbol on.
---@param f function
local function on_numbers(f)
  models[f] = function(site, ...)
    local journal, count, a, b = site.journal, select("#", ...), ...
    for i = 2, (f == math.min or f == math.max) and count or 0 do
      for j = 1, i - 1 do
        hooks.report(site, select(j, ...), (select(i, ...)))
      end
    end
    if count == 2 and b or count == 1 and journal.symbols[a] then
      return journal:compute(f, a, b)
    end
    return f(plain(journal, ...))
  end
end
for _, f in pairs(math) do
  local gives_two = f == math.modf or f == math.frexp
  if type(f) == "function" and pure[f] and not gives_two then on_numbers(f) end
end

models[watch.read_number] = function(site, holder, key)
  local is_followed = site.journal.node_of[holder] and type(rawget(holder, key)) == "number"
  return is_followed and site.journal:read(holder, key) or watch.read(holder, key)
end

models[handle.is_tensor] = function(_, value) return handle.is_tensor(value) end

models[rawequal] = function(site, ...)
  hooks.note_comparison(site.journal, ...)
  return rawequal(plain(site.journal, ...))
end

models[tostring] = function(site, ...)
  local journal, value = site.journal, ...
  if handle.is_tensor(value) then journal:give_up("it makes text of a tensor") end
  if journal:is_foreign(value) then journal:give_up("it makes text of %s", type(value)) end
  local method = journal:metamethod(value, "__tostring")
  if method then return site:callee(method)(value) end
  journal:pin(value)
  return tostring(plain(journal, ...))
end

models[string.format] = function(site, ...)
  local values, count = { plain(site.journal, ...) }, select("#", ...)
  local has_address = type(values[1]) == "string" and values[1]:find("%%%d*p")
  if has_address and site.origin == "user" then site.journal:give_up("it formats an address") end
  for i = 2, count do
    local value = values[i]
    if has_address then
      site.journal:identify(value)
    elseif type(value) == "table" or handle.is_tensor(value) or site.journal:is_foreign(value) then
      values[i] = models[tostring](site, value)
    end
  end
  return string.format(unpack(values, 1, count))
end

models[string.gsub] = function(site, ...)
  local text, pattern, replacement, most = plain(site.journal, ...)
  local given = replacement
  if type(given) == "table" then
    replacement = function(key)
      local _, value = hooks.get(site, given, key)
      return site.journal:plain(value)
    end
  elseif type(given) == "function" then
    replacement = function(...) return plain(site.journal, site:callee(given)(...)) end
  end
  return string.gsub(text, pattern, replacement, most)
end

models[string.gmatch] = function(site, ...)
  return site.journal:as_is(string.gmatch(plain(site.journal, ...)))
end

-- ---- Calls

--- An error may come from the trace itself, so the user's code must not go on from one.
local function after_protected(site, ok, ...)
  if not ok and site.origin == "user" then site.journal:give_up("it catches an error") end
  return ok, ...
end

models[pcall] = function(site, f, ...) return after_protected(site, pcall(site:callee(f), ...)) end

models[xpcall] = function(site, f, on_error, ...)
  return after_protected(site, xpcall(site:callee(f), site:callee(on_error), ...))
end

models[require] = function(site, name)
  if site.origin ~= "user" then return require(name) end
  local journal = site.journal
  local module = journal:read(journal:follow(package.loaded, "package.loaded").value, name)
  if module then return module end
  journal:give_up("it loads the module %s", tostring(name))
  return require(name)
end

-- ---- Tables

on_tables(rawget, function(site, t, key) return site.journal:read(t, key) end)
on_tables(rawget(_G, "rawlen"), function(site, t) return site.journal:length(t) end)
on_tables(rawget(table, "getn"), function(site, t) return site.journal:length(t) end)
on_tables(debug.getmetatable, function(site, t) return site.journal:metatable(t) end)

on_tables(rawset, function(site, t, key, value)
  site.journal:write(t, key, value)
  return t
end)

on_tables(getmetatable, function(site, t)
  site.journal:metamethod(t, "__metatable")
  return getmetatable(t)
end)

on_tables(setmetatable, function(site, t, ...)
  local journal, metatable = site.journal, ...
  local node = journal.node_of[t]
  if node then journal:give_up("it sets the metatable of %s", node.name) end
  if site.origin == "user" and metatable and not journal.node_of[metatable] then
    journal.fresh[t] = true
  end
  return setmetatable(t, ...)
end)

for name, f in pairs({ __pairs = _G.pairs, __ipairs = ipairs }) do
  on_tables(f, function(site, t)
    local method = hooks.HAS_LEN and site.journal:metamethod(t, name)
    return (method and site:callee(method) or f)(t)
  end)
end

on_tables(ipairs({}), function(site, t, i)
  i = site.journal:plain(i) + 1
  local value = site.journal:read(t, i)
  if type(value) ~= "nil" then return i, value end
end)

on_tables(next, function(site, t, key)
  site.journal:read_all(t)
  local following = next(t, site.journal:plain(key))
  if type(following) == "nil" then return nil end
  return following, site.journal:read(t, following)
end)

--- A copy of part of a list, which is all of it unless `first` or `last` is given.
---@return table
---@return integer first
---@return integer last
local function copy_of(journal, t, first, last)
  local copy = {}
  first, last = journal:plain(first) or 1, journal:plain(last or journal:length(t))
  for i = first, last do
    copy[i] = journal:plain(journal:read(t, i))
  end
  return copy, first, last
end

on_tables(
  unpack,
  function(site, t, first, last) return unpack(copy_of(site.journal, t, first, last)) end
)

on_tables(table.concat, function(site, t, separator, from, to)
  local copy, first, last = copy_of(site.journal, t, from, to)
  return table.concat(copy, site.journal:plain(separator), first, last)
end)

on_tables(table.maxn, function(site, t)
  site.journal:read_all(t)
  return table.maxn(t)
end)

--- Calls a function that rearranges a list.
local function rearrange(f, journal, t, ...)
  if not journal.node_of[t] then return f(builtins.exposed(journal, t, ...)) end
  local copy, _, length = copy_of(journal, t)
  local position = f ~= table.sort and journal:plain((...))
  if type(position) == "number" and (position < 1 or position > length + 1) then
    journal:give_up("it reaches past the end of %s", journal.node_of[t].name)
  end
  local function write_back(...)
    for i = 1, math.max(length, #copy) do
      journal:write(t, i, copy[i])
    end
    return ...
  end
  return write_back(f(copy, plain(journal, ...)))
end

on_tables(table.remove, function(site, ...) return rearrange(table.remove, site.journal, ...) end)

on_tables(table.insert, function(site, t, ...)
  if select("#", ...) ~= 1 then return rearrange(table.insert, site.journal, t, ...) end
  local length = site.journal:length(t)
  site.journal:write(t, select(2, hooks.add(site, length, 1)) or length + 1, ...)
end)

on_tables(table.sort, function(site, t, is_before)
  local function is_less(a, b)
    local is_done, result = hooks.lt(site, a, b)
    return is_done and result or not is_done and a < b
  end
  return rearrange(table.sort, site.journal, t, is_before and site:callee(is_before) or is_less)
end)

on_tables(rawget(table, "move"), function(site, from, start, finish, at, to)
  local journal = site.journal
  local copy, first, last = copy_of(journal, from, start, finish)
  for i = first, last do
    journal:write(to or from, journal:plain(at) + i - first, copy[i])
  end
  return to or from
end)

local pack = rawget(table, "pack")
if pack then pure[pack] = true end

--- Loading table.new would change the host's `table`, so it is looked for only now.
---@param f function
---@return boolean
function builtins.is_pure(f) return pure[f] or rawequal(f, package.loaded["table.new"]) end

return builtins
