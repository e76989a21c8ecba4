-- GPT-2's byte-level byte-pair encoding. Ids count from 1, so each is one more than vocab.json's.
local ffi = require("ffi")
local lg = require("luagrad")

-- Lua's patterns know no Unicode classes, so PCRE2 cuts the text into words.
local pcre = ffi.load("libpcre2-8.so.0")
ffi.cdef([[
  void *pcre2_compile_8(const char *, size_t, uint32_t options, int *error, size_t *at, void *);
  void *pcre2_match_data_create_8(uint32_t pairs, void *);
  int pcre2_match_8(void *, const char *, size_t, size_t from, uint32_t options, void *, void *);
  size_t *pcre2_get_ovector_pointer_8(void *match);
  void pcre2_code_free_8(void *), pcre2_match_data_free_8(void *);
]])
local UTF, UNICODE_CLASSES, NO_UTF_CHECK = 0x80000, 0x20000, 0x40000000
local WORD = [['(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]
local word_pattern = pcre.pcre2_compile_8(
  WORD,
  #WORD,
  UTF + UNICODE_CLASSES,
  ffi.new("int[1]"),
  ffi.new("size_t[1]"),
  nil
)
local match = pcre.pcre2_match_data_create_8(1, nil)
-- Through closures, which keep the library loaded until they have run.
ffi.gc(word_pattern, function(code) pcre.pcre2_code_free_8(code) end)
ffi.gc(match, function(data) pcre.pcre2_match_data_free_8(data) end)

local END = "<|endoftext|>"

-- The files spell each byte as a visible character: itself, or else the next from U+0100.
local spelling, byte_of, spare = {}, {}, 256
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then
    code, spare = spare, spare + 1
  end
  spelling[byte] = code < 128 and string.char(code)
    or string.char(192 + math.floor(code / 64), 128 + code % 64)
  byte_of[spelling[byte]] = string.char(byte)
end

---@class Tokenizer
---@field end_id integer Marks the end of a text
---@field private ids table<string, integer>
---@field private tokens string[]
---@field private ranks table<string, integer>
---@field private known table<string, string[]>
local Tokenizer = {}
Tokenizer.__index = Tokenizer

--- Reads a folder with vocab.json and merges.txt.
---@param folder string
---@return Tokenizer
function Tokenizer.load(folder)
  local ids, tokens, ranks, rank = lg.data.read_json(folder .. "/vocab.json"), {}, {}, 0
  for token, id in pairs(ids) do
    ids[token], tokens[id + 1] = id + 1, token
  end
  for line in io.lines(folder .. "/merges.txt") do
    rank = rank + 1
    ranks[line:gsub("\r$", "")] = rank
  end
  local self = { ids = ids, tokens = tokens, ranks = ranks, known = {}, end_id = ids[END] }
  return setmetatable(self, Tokenizer)
end
-- In some releases of LuaJIT, a compiled loop over pairs can skip entries.
jit.off(Tokenizer.load)

--- Joins a word's bytes into tokens, always by the earliest merge that applies.
---@private
---@param word string
---@return string[]
function Tokenizer:merge(word)
  local parts = {}
  for i = 1, #word do
    parts[i] = spelling[word:byte(i)]
  end
  while true do
    local best, best_rank = nil, math.huge
    for i = 1, #parts - 1 do
      local rank = self.ranks[parts[i] .. " " .. parts[i + 1]]
      if rank and rank < best_rank then
        best, best_rank = i, rank
      end
    end
    if not best then return parts end
    parts[best] = parts[best] .. table.remove(parts, best + 1)
  end
end

---@param text string
---@return integer[]
function Tokenizer:encode(text)
  local ids = {}
  for part in (text .. END):gmatch("(.-)" .. END) do
    local at = 0
    while at < #part do
      local found =
        pcre.pcre2_match_8(word_pattern, part, #part, at, at > 0 and NO_UTF_CHECK or 0, match, nil)
      assert(found > 0, "the text is not UTF-8")
      local last = tonumber(pcre.pcre2_get_ovector_pointer_8(match)[1]) --[[@as integer]]
      local word = part:sub(at + 1, last)
      self.known[word], at = self.known[word] or self:merge(word), last
      for _, token in ipairs(self.known[word]) do
        ids[#ids + 1] = self.ids[token]
      end
    end
    ids[#ids + 1] = self.end_id
  end
  ids[#ids] = nil
  return ids
end

--- Tokens can end inside a character. Such a piece comes out as U+FFFD.
---@param ids integer[]
---@return string
function Tokenizer:decode(ids)
  local pieces = {}
  for i, id in ipairs(ids) do
    pieces[i] = self.tokens[id]:gsub(".[\128-\191]*", byte_of)
  end
  local text = table.concat(pieces):gsub("[\128-\255][\128-\191]*", function(run)
    local lead = run:byte()
    local length = lead < 194 and 0 or lead < 224 and 2 or lead < 240 and 3 or lead < 245 and 4 or 0
    if run:find("^\224[\128-\159]") or run:find("^\237[\160-\191]") then length = 0 end
    if run:find("^\240[\128-\143]") or run:find("^\244[\144-\191]") then length = 0 end
    return #run < length and "\u{FFFD}" or run:sub(1, length) .. ("\u{FFFD}"):rep(#run - length)
  end)
  return text
end

return Tokenizer
