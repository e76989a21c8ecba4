-- Reads the headers and writes a checked Lua function for each function in them: lg_sum(x, dims,
-- count, keepdim) becomes engine.sum(x, dims, keepdim). docs/architecture.md lists the conversions.

---@class generate.Parameter
---@field type string Without spaces around its stars
---@field name string
---@field is_const boolean
---@field length? integer Of a fixed array

-- For each C type: the Lua that checks a value, and the expression that passes it. @ is the
-- parameter's name.
local SCALARS = {
  ["lg_tensor*"] = { 'check.tensor(@, "@")', "@._pointer" },
  ["lg_operand*"] = { 'check.operand(@, "@")', "convert.operand(@)" },
  lg_dtype = { 'local c_@ = convert.dtype(@, "@")', "c_@" },
  ["lg_device*"] = { 'local c_@ = convert.device(@, "@")', "c_@" },
  ["char*"] = { 'check.string(@, "@")', "@" },
  bool = { 'local c_@ = check.flag(@, "@")', "c_@" },
  double = { 'check.number(@, "@")', "@" },
  int = { 'check.whole(@, "@", -2 ^ 31, 2 ^ 31 - 1)', "@" },
  int64_t = { 'check.whole(@, "@")', "@" },
  size_t = { 'check.whole(@, "@", 0)', "@" },
}
-- The same for lists, whose check also gives the length.
local LISTS = {
  ["int64_t*"] = { 'local c_@, n_@ = convert.wholes(@, "@")', "c_@" },
  ["double*"] = { 'local c_@, n_@ = convert.numbers(@, "@")', "c_@" },
  ["lg_tensor**"] = { 'local n_@ = #check.list(@, "@", check.tensor)', "convert.operands(@)" },
  ["lg_operand**"] = { 'local n_@ = #check.list(@, "@", check.operand)', "convert.operands(@)" },
}
-- Results that cannot mean failure.
local VALUES = {
  void = "",
  int = "result",
  double = "result",
  int64_t = "tonumber(result)",
  size_t = "tonumber(result)",
  lg_dtype = "convert.dtype_names[tonumber(result)]",
  ["int64_t*"] = "result",
  ["char*"] = "result ~= nil and ffi.string(result) or nil",
}
local PREDICATES = { "^is_", "_is_", "^has_", "_has_", "^requires_", "^depends_" }
-- These only read a field, whatever modes are in force.
local ACCESSORS =
  " device_name dtype_of device_of ndim shape strides numel is_contiguous requires_grad "
-- The binding calls these itself, since they deal in bare pointers.
local UNWRAPPED = {
  "^pool_",
  "^enter$",
  "^handle_",
  "^retain$",
  "^release$",
  "number$",
  "^integer$",
  "^boolean$",
  "^error_",
}
local KEYWORDS =
  { ["end"] = true, ["function"] = true, ["in"] = true, ["local"] = true, ["repeat"] = true }

---@param name string
---@param patterns string[]
---@return boolean
local function matches(name, patterns)
  for _, pattern in ipairs(patterns) do
    if name:find(pattern) then return true end
  end
  return false
end

---@param text string
---@return string
local function plain_type(text) return (text:gsub("%f[%w_]const%f[^%w_]", ""):gsub("%s", "")) end

---@param text string
---@return generate.Parameter[]
local function parse_parameters(text)
  local parameters = {}
  for declaration in (text == "void" and "" or text):gmatch("[^,]+") do
    local ctype, name, length = declaration:match("^(.-)([%w_]+)%[?(%d*)%]?%s*$")
    parameters[#parameters + 1] = {
      type = plain_type(ctype) .. (length ~= "" and "*" or ""),
      name = KEYWORDS[name] and name .. "_" or name,
      length = tonumber(length),
      is_const = ctype:find("%f[%w_]const%f[^%w_]") ~= nil,
    }
  end
  return parameters
end

---@param parameter? generate.Parameter
---@return boolean
local function is_count(parameter)
  return parameter ~= nil
    and SCALARS[parameter.type] ~= nil
    and matches(parameter.name, { "^ndim$", "count$" })
end

--- Works out what the Lua function takes, checks, passes to C and gets back through pointers.
---@param parameters generate.Parameter[]
---@return { names: string[], checks: string[], arguments: string[], outputs: string[] }
local function plan(parameters)
  local names, checks, arguments, outputs = {}, {}, {}, {}
  local last_count, i = nil, 1
  while parameters[i] do
    local parameter, counted = parameters[i], is_count(parameters[i + 1])
    local function add(list, template) list[#list + 1] = template:gsub("@", parameter.name) end
    local list = parameter.is_const and (counted or parameter.length) and LISTS[parameter.type]
    if list then
      add(names, "@")
      add(checks, list[1])
      add(arguments, list[2])
      if parameter.length then
        add(checks, ('convert.length(n_@, %d, "@")'):format(parameter.length))
      else
        last_count, i = "n_" .. parameter.name, i + 1
        add(arguments, last_count)
      end
    elseif parameter.type == "lg_tensor**" and not parameter.is_const then
      local is_list = not parameter.length and parameter.name:find("s$")
      local count = parameter.length
        or is_list and (counted and parameters[i + 1].name or last_count)
        or 1
      add(checks, ("local @ = convert.tensor_array(%s)"):format(count))
      add(arguments, "@")
      add(outputs, is_list and ("convert.handles(@, %s)"):format(count) or "convert.handle(@[0])")
      for k = 2, parameter.length or 0 do
        add(outputs, ("convert.handle(@[%d])"):format(k - 1))
      end
    else
      local scalar = SCALARS[parameter.type] or { nil, "@" }
      add(names, "@")
      if scalar[1] then add(checks, scalar[1]) end
      add(arguments, scalar[2])
    end
    i = i + 1
  end
  return { names = names, checks = checks, arguments = arguments, outputs = outputs }
end

---@param result string The C type
---@param name string Without its prefix
---@param parameters generate.Parameter[]
---@return string
local function wrapper(result, name, parameters)
  local steps = plan(parameters)
  local lines, call =
    steps.checks, ("C.lg_%s(%s)"):format(name, table.concat(steps.arguments, ", "))
  local function add(text, ...) lines[#lines + 1] = text:format(...) end

  local value = VALUES[result] or result == "bool" and matches(name, PREDICATES) and "result"
  if name == "device_of" then value = "ffi.string(C.lg_device_name(result))" end
  local is_accessor = ACCESSORS:find(" " .. name .. " ")
  local returns_tensor = result == "lg_tensor*" or result == "lg_operand*"
  local failed = not value
    and (
      returns_tensor and "not taken"
      or result == "bool" and "not result"
      or result:find("%*$") and "result == nil"
    )

  if returns_tensor then add("local result = Handle()") end
  if not is_accessor then
    add("if state.unsure then state.follow_coroutine() end")
    add("local mark = C.lg_enter(state.frame.context)")
    add("state.mark = mark")
  end
  add(
    returns_tensor and "local taken = C.lg_handle_take(result, mark, %s)" or "local result = %s",
    call
  )
  if failed then
    -- Naming the arguments again also keeps their handles alive until C has returned.
    local again = table.concat(steps.names, ", ") .. (#steps.names > 0 and ", " or "")
    steps.names[#steps.names + 1] = "retried"
    add(
      'if %s then state.mark = false recover("%s", mark, retried) return engine["%s"](%strue) end',
      failed,
      name,
      name,
      again
    )
  end
  if #steps.outputs > 0 then
    add(
      "local outputs = { %s%s }",
      returns_tensor and "adopt(result), " or "",
      table.concat(steps.outputs, ", ")
    )
  end
  if not is_accessor and not returns_tensor then add("C.lg_pool_drain(mark)") end
  if not is_accessor then add("state.mark = false") end
  if #steps.outputs > 0 then
    add("return unpack(outputs)")
  elseif returns_tensor then
    add("return adopt(result)")
  elseif result ~= "bool" or value then
    add("return %s", value or "result")
  end
  local names = table.concat(steps.names, ", ")
  return ('sources["%s"] = [=[function(%s)\n  %s\nend]=]\n'):format(
    name,
    names,
    table.concat(lines, "\n  ")
  )
end

io.write([[
-- Generated from luagrad.h and binding.h.
---@diagnostic disable
local ffi = require("ffi")
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local convert = require("luagrad.internal.convert")
local state = require("luagrad.internal.state")
local recover = require("luagrad.internal.collector").recover
local handle = require("luagrad.internal.handle")
local loadstring, source = loadstring, debug.getinfo(1, "S").source
require("luagrad.internal.errors").claim_folder(source)

-- Each wrapper is compiled at its first use, since a program needs few of them.
local sources = {}
local START = "local engine, ffi, C, check, convert, state, recover, handle = ... "
  .. "local Handle, adopt = handle.new, handle.adopt return "

---@type table<string, fun(...): ...>
local engine = setmetatable({}, {
  __index = function(engine, name)
    if not sources[name] then return nil end
    local make = assert(loadstring(START .. sources[name], source))
    engine[name] = make(engine, ffi, C, check, convert, state, recover, handle)
    return engine[name]
  end,
})
]])
local header = io.read("*a"):gsub("//[^\n]*", ""):gsub("\n#[^\n]*", "")
for result, name, parameters in header:gmatch("\n([%w_ ]+[ *]+)lg_([%w_]+)%(([^()]*)%);") do
  if not matches(name, UNWRAPPED) then
    io.write(wrapper(plain_type(result), name, parse_parameters(parameters)))
  end
end
io.write("return engine\n")
