-- One object of a tokenizer.json, whose fields are checked as they are read.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local json = require("luagrad.io.json")
local regex = require("luagrad.tokenizer.regex")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

-- A step is up to three cuts in C.
local MAX_OBJECTS_DEEP, MAX_STEPS = 16, C.LG_MAX_CUTS / 3

---@class luagrad.tokenizer.Config
---@field fields table
---@field origin string The file's name
---@field path string Such as "model.", or empty for the whole file
---@field depth integer
---@field steps { count: integer } Shared by a whole file
local Config = {}
Config.__index = Config

-- The kinds of field, by the words for them in a message.
---@type table<string, fun(value: any): any>
local KINDS = {
  ["a string"] = function(value) return type(value) == "string" and text.is_utf8(value) end,
  ["a boolean"] = function(value) return type(value) == "boolean" end,
  ["a number"] = function(value) return type(value) == "number" and value - value == 0 end,
  ["an object"] = function(value) return type(value) == "table" and #value == 0 end,
  ["a list"] = json.is_list,
}
KINDS["a character"] = function(value)
  return KINDS["a string"](value) and value:find("^.[\128-\191]*$")
end
KINDS["a whole number"] = function(value)
  return type(value) == "number" and value >= 0 and value < 2 ^ 30 and value % 1 == 0
end

---@param origin string
---@param fields any
---@return luagrad.tokenizer.Config
function Config.new(origin, fields)
  local self = { origin = origin, path = "", depth = 0, steps = { count = 0 } }
  self.fields = Config.check(setmetatable(self, Config), fields, "it", "an object")
  return self
end

---@param key string
---@param format string
---@param ... any
---@return any never
function Config:fail(key, format, ...)
  return fail("%s: %s%s %s", self.origin, self.path, key, format:format(...))
end

---@param value any
---@param key string
---@param kind string
---@return any value
function Config:check(value, key, kind)
  if KINDS[kind](value) then return value end
  if type(value) == "nil" then self:fail(key, "is missing") end
  return self:fail(key, "must be %s, not %s", kind, check.describe(value))
end

--- A field with no default must be there.
---@param key string
---@param kind string
---@param default? any
---@return any
function Config:get(key, kind, default)
  local value = self.fields[key]
  if type(value) == "nil" and default ~= nil then return default end
  return self:check(value, key, kind)
end

--- The entry of `choices` that a field names.
---@param key string
---@param choices table<string, any>
---@param default? string
---@return any
function Config:choose(key, choices, default)
  local name = self:get(key, "a string", default)
  if choices[name] ~= nil then return choices[name] end
  local known = table.concat(tree.keys(choices), ", ")
  return self:fail(key, "is %s, which luagrad lacks; it has %s", check.describe(name), known)
end

---@param key string
---@param value any
---@return luagrad.tokenizer.Config
function Config:enter(key, value)
  if self.depth == MAX_OBJECTS_DEEP then
    self:fail(key, "is nested over the limit of %d deep", MAX_OBJECTS_DEEP)
  end
  return setmetatable({
    fields = self:check(value, key, "an object"),
    origin = self.origin,
    path = self.path .. key .. ".",
    depth = self.depth + 1,
    steps = self.steps,
  }, Config)
end

---@param key string
---@return luagrad.tokenizer.Config
function Config:child(key) return self:enter(key, self.fields[key]) end

--- The objects in a list, named by their positions from 0.
---@param key string
---@param default? table
---@return luagrad.tokenizer.Config[]
function Config:children(key, default)
  local children, list = {}, self:get(key, "a list", default)
  for i = 1, #list do
    children[i] = self:enter(("%s.%d"):format(key, i - 1), list[i])
  end
  return children
end

--- The steps of a stage such as "normalizer", in order, with each Sequence opened.
---@param key string
---@param sequence_key string Where a Sequence has its list
---@return luagrad.tokenizer.Config[]
function Config:stage(key, sequence_key)
  local steps = {}
  local function add(step)
    self.steps.count = self.steps.count + 1
    if self.steps.count > MAX_STEPS then
      self:fail(key, "passes the limit of %d steps", MAX_STEPS)
    end
    if step.fields.type ~= "Sequence" then return table.insert(steps, step) end
    for _, inner in ipairs(step:children(sequence_key)) do
      add(inner)
    end
  end
  if type(self.fields[key]) ~= "nil" then add(self:child(key)) end
  return steps
end

--- The field "pattern", which holds a String or a Regex.
---@return luagrad.tokenizer.Regex
function Config:pattern()
  local pattern = self:child("pattern")
  local kind = pattern.fields.Regex and "Regex" or "String"
  local name = ("%s: %s%s"):format(self.origin, pattern.path, kind)
  return regex.new(pattern:get(kind, "a string"), name, kind == "String")
end

return Config
