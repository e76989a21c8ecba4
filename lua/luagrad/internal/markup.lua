-- Users' text for SVG and for Graphviz's HTML labels, where it must stay text.
local ENTITIES =
  { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["\\"] = "&#92;" }

-- The characters outside ASCII that XML allows.
local VALID = {
  "[\194-\223][\128-\191]",
  "\224[\160-\191][\128-\191]",
  "[\225-\236\238][\128-\191][\128-\191]",
  "\237[\128-\159][\128-\191]",
  "\239[\128-\190][\128-\191]",
  "\239\191[\128-\189]",
  "\240[\144-\191][\128-\191][\128-\191]",
  "[\241-\243][\128-\191][\128-\191][\128-\191]",
}

---@param bytes string
---@return string
local function character(bytes)
  for _, pattern in ipairs(VALID) do
    if bytes:match(pattern) == bytes then return bytes end
  end
  return "?"
end

---@param text string
---@return string
return function(text)
  return (
    text:gsub("%c", " "):gsub('[&<>"\\]', ENTITIES):gsub("[\128-\255][\128-\191]*", character)
  )
end
