-- GPT-2's alphabet, which spells each byte as a visible character: itself, or else the next from
-- U+0100.
local byte_level = {}

local spelling, byte_of, spare = {}, {}, 256
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then
    code, spare = spare, spare + 1
  end
  local character = code < 128 and string.char(code)
    or string.char(192 + math.floor(code / 64), 128 + code % 64)
  spelling[string.char(byte)], byte_of[character] = character, string.char(byte)
end

---@param bytes string
---@return string
function byte_level.spell(bytes) return (bytes:gsub("[^!-~]", spelling)) end

--- A token with a character outside the alphabet, as an added one may be, stands for itself.
---@param token string
---@return string
function byte_level.read(token)
  local is_spelt = true
  local bytes = token:gsub("[^!-~][\128-\191]*", function(character)
    is_spelt = is_spelt and byte_of[character] ~= nil
    return byte_of[character]
  end)
  return is_spelt and bytes or token
end

return byte_level
