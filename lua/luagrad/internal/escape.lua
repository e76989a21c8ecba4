-- Users' text, made fit for a place where it must stay text.
local escape = {}

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }
local SLASHED = { ["\n"] = "\\n", ["\t"] = "\\t", ["\r"] = "\\r", ['"'] = '\\"', ["\\"] = "\\\\" }

-- The characters outside ASCII that XML allows, less the controls.
local VALID = {
  "\194[\160-\191]",
  "[\195-\223][\128-\191]",
  "\224[\160-\191][\128-\191]",
  "[\225-\236\238][\128-\191][\128-\191]",
  "\237[\128-\159][\128-\191]",
  "\239[\128-\190][\128-\191]",
  "\239\191[\128-\189]",
  "\240[\144-\191][\128-\191][\128-\191]",
  "[\241-\243][\128-\191][\128-\191][\128-\191]",
}

---@param text string
---@param replace fun(bytes: string): string Is given what is outside ASCII and not a character
---@return string
local function replace_invalid(text, replace)
  local function character(bytes)
    for _, pattern in ipairs(VALID) do
      if bytes:match(pattern) == bytes then return bytes end
    end
    return replace(bytes)
  end
  return (text:gsub("[\128-\255][\128-\191]*", character))
end

--- One line of UTF-8, with nothing that a terminal would act on.
---@param text string
---@return string
function escape.line(text)
  return replace_invalid(text:gsub("%c", " "), function() return "?" end)
end

--- For SVG, and for Graphviz's HTML labels.
---@param text string
---@return string
function escape.markup(text) return (escape.line(text):gsub('[&<>"]', ENTITIES)) end

---@param bytes string
---@return string
local function slashed(bytes)
  return SLASHED[bytes] or bytes:gsub(".", function(byte) return ("\\%03d"):format(byte:byte()) end)
end

--- As a Lua string.
---@param text string
---@return string
function escape.quoted(text)
  return '"' .. replace_invalid(text:gsub('[%c"\\]', slashed), slashed) .. '"'
end

return escape
