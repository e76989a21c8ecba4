-- SentencePiece's precompiled normalizer. Its map, in base64, is the length of a double-array trie
-- (Darts-clone), the trie, and the replacements, each ending in a zero byte.
local bit = require("bit")
local ffi = require("ffi")
local raw = require("luagrad.io.raw")
local text = require("luagrad.io.text")
local unicode = require("luagrad.tokenizer.unicode")

local band, bxor, lshift, rshift = bit.band, bit.bxor, bit.lshift, bit.rshift

local KEY = "precompiled_charsmap"
local DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
-- `tokenizers` maps a longer grapheme one character at a time.
local MAX_GRAPHEME = 5

---@param digits string Without padding
---@return string
local function from_base64(digits)
  local values, bytes, count, bits, held = {}, ffi.new("uint8_t[?]", #digits), 0, 0, 0
  for i = 1, #DIGITS do
    values[DIGITS:byte(i)] = i - 1
  end
  for i = 1, #digits do
    held, bits = lshift(held, 6) + values[digits:byte(i)], bits + 6
    if bits >= 8 then
      bytes[count], count, bits = rshift(held, bits - 8), count + 1, bits - 8
    end
  end
  return ffi.string(bytes, count)
end

---@param unit integer
---@return integer
local function offset(unit) return lshift(rshift(unit, 10), rshift(band(unit, 512), 6)) end

---@param config luagrad.tokenizer.Config
---@return fun(text: string): string
return function(config)
  local function damaged() return config:fail(KEY, "is cut short or damaged") end
  local map = from_base64(config:get(KEY, "a string"):match("^([%w+/]*)=?=?$") or damaged())
  local size = raw.unsigned(map:sub(1, 4))
  if size == 0 or size % 4 ~= 0 or size > #map - 4 then damaged() end
  local count, replacements = size / 4, map:sub(5 + size)
  local units = ffi.new("int32_t[?]", count)
  ffi.copy(units, map:sub(5, 4 + size), size)

  --- Replaces the bytes after the offset `first` by the shortest key that starts them.
  ---@return string?
  local function look_up(input, first, last)
    local node = offset(units[0])
    for i = first + 1, last do
      local byte = input:byte(i)
      node = bxor(node, byte)
      if byte == 0 or node >= count or band(units[node], 0x800000FF) ~= byte then return nil end
      local is_key = band(units[node], 256) ~= 0
      node = bxor(node, offset(units[node]))
      if is_key then
        local start = node < count and band(units[node], 0x7FFFFFFF) + 1 or damaged()
        local ending = start <= #replacements and replacements:find("\0", start, true) or damaged()
        local found = replacements:sub(start, ending - 1)
        return text.is_utf8(found) and found or damaged()
      end
    end
  end

  return function(input)
    local parts, done, at, grapheme_end = {}, 0, 0, 0
    while at < #input do
      local found, ending = nil, at + unicode.width(input:byte(at + 1))
      if at == grapheme_end then
        grapheme_end = unicode.grapheme_end(input, at)
        local is_short = grapheme_end > ending and grapheme_end - at <= MAX_GRAPHEME
        found = is_short and look_up(input, at, grapheme_end)
        ending = found and grapheme_end or ending
      end
      found = found or look_up(input, at, ending)
      if found then
        parts[#parts + 1], done = input:sub(done + 1, at) .. found, ending
      end
      at = ending
    end
    parts[#parts + 1] = input:sub(done + 1)
    return table.concat(parts)
  end
end
