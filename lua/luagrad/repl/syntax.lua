-- As much of Lua's grammar as it takes to find the top-level statements of valid source.
local syntax = {}

---@param words string
---@return table<string, true>
local function set(words)
  local members = {}
  for word in words:gmatch("%S+") do
    members[word] = true
  end
  return members
end

syntax.KEYWORDS = set([[and break do else elseif end false for function goto if in local nil not
  or repeat return then true until while]])
local OPENS, CLOSES = set("( [ { do function if repeat"), set(") ] } end until")
local ENDS = set("name literal ) ] } ... end true false nil ; label")
local BEGINS = set("name break do for function goto if local repeat return while label ;")
local NAME = "[%a_\128-\255][%w_\128-\255]*"

--- The kind of the token at `first`, and its last byte. Comments have no kind.
---@param source string
---@param first integer
---@return string? kind
---@return integer last
local function token_at(source, first)
  local dashes, level = source:match("^(%-?%-?)%[(=*)%[", first)
  if level and dashes ~= "-" then
    local _, last = source:find("]" .. level .. "]", first, true)
    return dashes == "" and "literal" or nil, last or #source
  end
  local function ending(pattern) return (select(2, source:find("^" .. pattern, first))) end
  if ending("%-%-") then return nil, ending("[^\n]*") end
  local quote = source:match("^[\"']", first)
  if quote then
    local last = first + 1
    while last < #source and source:sub(last, last) ~= quote do
      last = last + (source:sub(last, last) == "\\" and 2 or 1)
    end
    return "literal", last
  end
  if ending("%.?%d") then return "literal", ending("[%w.]+") end
  if ending("::%s*" .. NAME .. "%s*::") then return "label", ending("::.-::") end
  local word = source:match("^" .. NAME, first)
  if word then return syntax.KEYWORDS[word] and word or "name", first + #word - 1 end
  local last = ending("%.%.?%.?") or first
  return source:sub(first, last), last
end

---@class repl.Statement
---@field first integer Its first byte
---@field last integer The last byte of its last token
---@field kind string Of its first token
---@field locals string[] The names that it declares

--- One that begins with a bracket counts as part of the one before it, as it often is to Lua.
---@param source string
---@return repl.Statement[]
---@return table<string, true> names All that might be variables
function syntax.statements(source)
  local statements, names, depth = {}, {}, 0
  local previous, declares, in_loop_head = ";", false, false
  local first = source:find("%S")
  while first do
    local kind, last = token_at(source, first)
    if kind then
      local begins = depth == 0 and ENDS[previous] and BEGINS[kind] and not in_loop_head
      if begins or #statements == 0 then
        statements[#statements + 1] = { first = first, kind = kind, locals = {} }
        in_loop_head, declares = kind == "for" or kind == "while", false
      end
      statements[#statements].last = last
      if depth == 0 and kind == "do" then in_loop_head = false end
      if kind == "name" and previous ~= "." and previous ~= ":" then
        names[source:sub(first, last)] = true
        if declares then table.insert(statements[#statements].locals, source:sub(first, last)) end
      end
      declares = kind == "local" and depth == 0
        or declares
          and (kind == "name" or kind == "," or kind == "function" and previous == "local")
      depth, previous = depth + (OPENS[kind] and 1 or CLOSES[kind] and -1 or 0), kind
    end
    first = source:find("%S", last + 1)
  end
  return statements, names
end

--- If `source` ends inside a quoted string, that string so far.
---@param source string
---@return string?
function syntax.open_string(source)
  local first = source:find("%S")
  while first do
    local _, last = token_at(source .. "\n", first)
    if last > #source and source:find("^[\"']", first) then return source:sub(first + 1) end
    first = source:find("%S", last + 1)
  end
end

--- Whether a line can only be the rest of the one before it.
---@param line string
---@return boolean
function syntax.continues(line)
  local first = line:find("%S")
  local kind = first and token_at(line, first)
  return kind == "and" or kind == "or" or (kind or ""):find("^[.:+*/^<>~]%.?$") ~= nil
end

return syntax
