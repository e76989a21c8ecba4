-- The hooks of bytecode.lua: Lua's indexing and operators, done through a journal.
local handle = require("luagrad.internal.handle")
local origins = require("luagrad.internal.tracing.origins")
local pairs = require("luagrad.internal.pairs")
local shape = require("luagrad.internal.shape")

--- What the hooks of one function know.
---@class luagrad.Site
---@field journal luagrad.Journal
---@field origin luagrad.Origin
---@field links luagrad.Links
---@field callee fun(site: luagrad.Site, f: any): any

local hooks = {}
local is_tensor = handle.is_tensor
jit.off(true, true)

local MAX_CHAIN = 100
-- Whether `#` calls a table's metamethod, as it does in OpenResty's LuaJIT.
hooks.HAS_LEN = #setmetatable({}, { __len = function() return 1 end }) == 1

---@param site luagrad.Site
---@param value any
local function refuse_foreign(site, value)
  local journal = site.journal
  if site.origin ~= "user" or not journal:is_foreign(value) then return end
  journal:give_up("it uses %s, whose contents can change unseen", type(value))
end

--- Shows the journal's `on_compare` a number and what it meets, or the sizes of two shapes.
---@param site luagrad.Site
---@param a any
---@param b any
---@param is_equality? boolean
function hooks.report(site, a, b, is_equality)
  local on_compare = site.journal.on_compare
  if not on_compare or site.origin ~= "user" then return end
  if shape.is(a) and shape.is(b) then
    for i = 1, math.min(#a, #b) do
      on_compare(a[i], b[i], true)
      if a[i] ~= b[i] then return end
    end
  elseif type(a) == "number" and (type(b) == "number" or type(b) == "table") then
    on_compare(a, b, is_equality)
  end
end

-- ---- Fields

---@param site luagrad.Site
---@param t any
---@param key any
---@return boolean? is_done
---@return any
function hooks.get(site, t, key)
  local journal = site.journal
  if type(t) == "string" and site.origin == "user" then
    t = journal:follow(string, "string").value
  end
  for _ = 1, MAX_CHAIN do
    if type(t) ~= "table" then break end
    if type(key) == "number" then hooks.report(site, key, t) end
    local value = journal:read(t, key)
    if type(value) ~= "nil" then return true, value end
    local index = journal:metamethod(t, "__index")
    if type(index) == "nil" then return true, nil end
    if type(index) == "function" then return true, (site:callee(index)(t, key)) end
    if type(index) ~= "table" then return true, index[journal:plain(key)] end
    t = index
  end
  refuse_foreign(site, t)
  if is_tensor(t) and type(key) ~= "string" then
    return true, (site:callee(handle.metatable.__index)(t, key))
  end
  if journal.symbols[key] then return true, t[journal:plain(key)] end
end

---@param site luagrad.Site
---@param t any
---@param key any
---@param value any
---@return boolean? is_done
function hooks.set(site, t, key, value)
  local journal = site.journal
  if type(key) == "nil" or type(key) == "number" and key ~= key then return false end
  if is_tensor(t) and type(key) == "string" then return false end
  for _ = 1, MAX_CHAIN do
    local setter = journal:metamethod(t, "__newindex")
    if type(t) == "table" and (type(setter) == "nil" or journal:has(t, journal:plain(key))) then
      journal:write(t, key, value)
      return true
    elseif type(setter) == "function" then
      site:callee(setter)(t, key, value)
      return true
    elseif type(setter) == "nil" then
      refuse_foreign(site, t)
      t[journal:plain(key)] = journal:plain(value)
      return true
    end
    t = setter
  end
end

---@param site luagrad.Site
---@return table
local function globals_of(site) return site.journal:globals(site.links.root) end

function hooks.get_global(site, name)
  if site.origin == "user" then return hooks.get(site, globals_of(site), name) end
end

function hooks.set_global(site, key, value) return hooks.set(site, globals_of(site), key, value) end

--- After a table constructor has taken a list of values, which may be symbols.
function hooks.filled(site, t)
  for key, value in pairs(next(site.journal.symbols) and t or {}) do
    rawset(t, key, site.journal:plain(value))
  end
end

-- ---- Upvalues

local our_modules = setmetatable({}, { __mode = "k" })

---@param t table
---@return boolean
local function is_our_module(t)
  if type(our_modules[t]) == "nil" then
    our_modules[t] = false
    for name, module in pairs(package.loaded) do
      local is_ours = name == "ffi" or name == "bit" or tostring(name):find("^luagrad%f[.%z]")
      if is_ours and rawequal(module, t) then our_modules[t] = true end
    end
  end
  return our_modules[t]
end

--- Whether an upvalue can change in a way that matters. Those of the package are mostly its own
--- functions, modules and constants.
---@param journal luagrad.Journal
---@param link luagrad.Link
---@return boolean
local function matters(journal, link)
  local origin, node = origins.of(link.f).origin, journal.node_of[link.f]
  if origin == "user" then return true end
  if link.name:find("^%u[%u_]*$") then return false end
  local _, value = debug.getupvalue(link.f, link.index)
  if type(value) == "table" and is_our_module(value) or journal:is_foreign(value) then
    return false
  end
  return node and node.is_remade or origin == "library" and type(value) ~= "function"
end

function hooks.get_upvalue(site, index)
  local journal, link = site.journal, site.links[index]
  if not link then return false end
  if type(link.matters) == "nil" then link.matters = matters(journal, link) end
  if link.matters then return true, journal:read_upvalue(link) end
end

function hooks.set_upvalue(site, index, value)
  local link = site.links[index]
  if not link or origins.of(link.f).origin == "internal" then return false end
  site.journal:write_upvalue(link, value)
  return true
end

--- After a closure has been made.
function hooks.closure(site, f) site.journal.makers[f] = site.links end

-- ---- Operators

--- Before a numeric `for`.
function hooks.bound(site, value) return site.journal:plain(value) end

--- Before `..`.
function hooks.piece(site, value)
  local journal = site.journal
  refuse_foreign(site, value)
  local method = journal:metamethod(value, "__concat")
  if is_tensor(value) then journal:give_up("it makes text of a tensor") end
  if method and (type(method) ~= "function" or origins.of(method).origin == "user") then
    journal:give_up("it calls a __concat metamethod")
  end
  journal:read_tree(method and value)
  return journal:plain(value)
end

function hooks.len(site, t)
  refuse_foreign(site, t)
  if type(t) ~= "table" then return false end
  local method = hooks.HAS_LEN and site.journal:metamethod(t, "__len")
  if method then return true, (site:callee(method)(t)) end
  return true, site.journal:length(t)
end

local ARITHMETIC = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  div = function(a, b) return a / b end,
  mod = function(a, b) return a % b end,
  pow = function(a, b) return a ^ b end,
  unm = function(a) return -a end,
}
local COMPARISONS = {
  lt = function(a, b) return a < b end,
  le = function(a, b) return a <= b end,
  eq = function(a, b) return a == b end,
}

for name, apply in pairs(ARITHMETIC) do
  local event = "__" .. name
  hooks[name] = function(site, a, b)
    if name == "unm" then b = a end
    if type(a) == "number" and type(b) == "number" then return false end
    local journal = site.journal
    refuse_foreign(site, a)
    refuse_foreign(site, b)
    if type(a) == "table" or type(b) == "table" then
      local method = journal:metamethod(a, event) or journal:metamethod(b, event)
      if method then return true, (site:callee(method)(a, b)) end
    elseif journal.symbols[a] or journal.symbols[b] then
      local node = journal:operate(name, a, b, apply)
      return true, node and journal:symbol(node) or apply(journal:plain(a), journal:plain(b))
    end
  end
end

--- Before two values are tested for being the same one.
---@param journal luagrad.Journal
---@param a any
---@param b any
function hooks.note_comparison(journal, a, b)
  local node, other = journal.node_of[a], journal.node_of[b]
  if not (node and other) or node == other or type(a) ~= type(b) then return end
  journal:identify(a)
  journal:identify(b)
  -- A proxy equals no other tensor, though the one that it stands for might.
  if is_tensor(a) and node.is_input ~= other.is_input then journal:pin(node.is_input and a or b) end
end

for name, apply in pairs(COMPARISONS) do
  hooks[name] = function(site, a, b)
    local journal = site.journal
    if journal.symbols[a] or journal.symbols[b] then
      local node = journal:operate(name, a, b, apply)
      if not node then return true, apply(journal:plain(a), journal:plain(b)) end
      node.test = "same"
      return true, node.value
    end
    refuse_foreign(site, a)
    refuse_foreign(site, b)
    hooks.report(site, a, b, name == "eq")
    if name == "eq" then hooks.note_comparison(journal, a, b) end
    if type(a) ~= "table" and type(b) ~= "table" then return false end
    if name == "eq" and (type(a) ~= type(b) or rawequal(a, b)) then return false end
    local method, other = journal:metamethod(a, "__" .. name), journal:metamethod(b, "__" .. name)
    if method and rawequal(method, other) then return true, site:callee(method)(a, b) end
    if name ~= "eq" then journal:give_up("it compares tables that do not share a metamethod") end
  end
end

return hooks
