-- Compiles input so that its top-level locals last. They stay real locals: each is held by a
-- closure, whose upvalue later input shares.
local pack = require("luagrad.internal.tree").pack
local pairs = require("luagrad.internal.pairs")
local syntax = require("luagrad.repl.syntax")

---@class repl.Variables
---@field private cells table<string, function>
---@field private given table<string, any> The globals at the start
---@field private globals table<string, any> As input sees them
local Variables = {}
Variables.__index = Variables

local COMMANDS_OWN = { arg = true, lg = true, nn = true }

--- Input that assigns to one of Lua's own names, as in `error = y - target`, hides it from later
--- input only, because the REPL and every library still need it.
---@return repl.Variables
function Variables.new()
  local given = {}
  for name, value in pairs(_G) do
    given[name] = value
  end
  local function assign(hidden, name, value)
    if given[name] and not COMMANDS_OWN[name] then return rawset(hidden, name, value) end
    _G[name] = value
  end
  local globals = setmetatable({}, { __index = _G, __newindex = assign })
  return setmetatable({ cells = {}, given = given, globals = globals }, Variables)
end

-- The assignment stops the JIT compiler from taking the variable for a constant.
local KEEP = ' _luagrad_keep("@", function() @ = @ end) '

local function ignore() end

---@param problem? string
---@return boolean
local function ends_early(problem) return (problem or ""):find("near '?<eof>'?$") ~= nil end

--- `source` with its locals kept and its last statement, if that is an expression, as the result.
---@param source string
---@param chunk_name string
---@return string? body
---@return string? problem
---@return boolean? unfinished
local function rewrite(source, chunk_name)
  local statements = syntax.statements(source)
  local last = statements[#statements]
  local split = last and last.first or 1
  local head, tail = source:sub(1, split - 1), source:sub(split)
  local as_result, result_problem = loadstring(head .. " return " .. tail, chunk_name)
  if not last then as_result = nil end
  if not as_result then
    local as_statements, problem = loadstring(source, chunk_name)
    if not as_statements then
      if ends_early(problem) or ends_early(result_problem) then return nil, problem, true end
      local is_expression = #statements == 1
        and not syntax.KEYWORDS[last.kind]
        and not source:find("[^=~<>]=[^=]")
      return nil, is_expression and result_problem or problem
    end
  end

  local pieces = { source:sub(1, statements[1] and statements[1].first - 1 or -1) }
  for i, statement in ipairs(statements) do
    local text = source:sub(statement.first, statements[i + 1] and statements[i + 1].first - 1)
    if statement == last and as_result then
      -- With the bracket on a later line, an error in indexing would be given that line.
      text = " return _luagrad_pack(" .. source:sub(last.first, last.last) .. ")"
    end
    if statement == last and statement.kind == "return" then
      text = "return _luagrad_pack((function(...) " .. text .. " end)(...))"
    end
    pieces[#pieces + 1] = text
    for _, name in ipairs(statement.locals) do
      -- Whatever follows, `_` is the last result.
      if name ~= "_" then pieces[#pieces + 1] = KEEP:gsub("@", name) .. "do end " end
    end
  end
  return table.concat(pieces)
end

--- A function that runs `source`. If that ends in an expression, with no semicolon, it
--- returns a list of the values.
---@param source string
---@param chunk_name string
---@return function?
---@return string? problem
---@return boolean? unfinished Whether more lines could make it valid
function Variables:compile(source, chunk_name)
  local statements, mentioned = syntax.statements(source)
  local last = statements[#statements]
  local is_quiet = last and last.kind == ";"
  if is_quiet then source = source:sub(1, last.first - 1) .. source:sub(last.first + 1) end
  local body, problem, unfinished = rewrite(source .. "\n", chunk_name)
  if not body then return nil, problem, unfinished end
  local cells, declared = self.cells, { "_luagrad_keep", "_luagrad_pack" }
  for name in pairs(mentioned) do
    if cells[name] then declared[#declared + 1] = name end
  end
  local names = table.concat(declared, ", ")
  local wrapper = ("local %s %s = ... return function(...) %s end"):format(names, names, body)
  local make, too_many = loadstring(wrapper, chunk_name)
  if not make then return nil, too_many end
  setfenv(make, self.globals)
  local run = make(function(name, cell) cells[name] = cell end, is_quiet and ignore or pack)
  for i = 1, debug.getinfo(run, "u").nups do
    local cell = cells[debug.getupvalue(run, i)]
    if cell then debug.upvaluejoin(run, i, cell, 1) end
  end
  return run
end

--- What the user has defined, but for `_` and what is nil.
---@return table<string, any>
function Variables:defined()
  local values = {}
  for _, globals in ipairs({ _G, self.globals }) do
    for name, value in pairs(globals) do
      local is_new = type(name) == "string" and not rawequal(self.given[name], value)
      if is_new and name ~= "_" then values[name] = value end
    end
  end
  for name, cell in pairs(self.cells) do
    values[name] = select(2, debug.getupvalue(cell, 1))
  end
  return values
end

--- The value of a path such as "model.weight" or "x:sum". It calls no function but `__index`.
---@param path string
---@return any
function Variables:find(path)
  local first, rest = path:match("^([%a_][%w_]*)([%w_.:%[%]]*)$")
  if not first then return nil end
  local ok, value = pcall(function()
    local cell, found = self.cells[first], self.globals[first]
    if cell then found = select(2, debug.getupvalue(cell, 1)) end
    for key in rest:gmatch("[%w_]+") do
      found = found[tonumber(key) or key]
    end
    return found
  end)
  if not ok then return nil end
  return value
end

return Variables
