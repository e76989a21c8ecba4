-- Unicode's normal forms and the classes of its characters, by utf8proc. Texts must be valid UTF-8.
local C = require("luagrad.io.native")
local ffi = require("ffi")
local library = require("luagrad.internal.library")

local unicode = {}

local utf8proc = library.lazy({
  name = "utf8proc",
  versions = { "3", "2" },
  package = "libutf8proc2 or libutf8proc3",
  cdef = [[
    ptrdiff_t utf8proc_decompose(const char *text, ptrdiff_t length, int32_t *codes,
                                 ptrdiff_t room, int options);
    ptrdiff_t utf8proc_reencode(int32_t *codes, ptrdiff_t count, int options);
    int utf8proc_category(int32_t code);
    int32_t utf8proc_tolower(int32_t code);
    bool utf8proc_grapheme_break_stateful(int32_t before, int32_t after, int32_t *state);
  ]],
})

local STABLE, COMPAT, COMPOSE, DECOMPOSE = 2, 4, 8, 16
local FORMS = { NFC = COMPOSE, NFD = DECOMPOSE, NFKC = COMPOSE + COMPAT, NFKD = DECOMPOSE + COMPAT }

local VOWEL = "\u{11A7}"
local Bytes = ffi.typeof("const char *")

unicode.REPLACEMENT = "\u{FFFD}"

--- What C needs of the library.
---@return any
function unicode.functions()
  local U = utf8proc()
  return ffi.new(
    "lg_unicode",
    U.utf8proc_category,
    U.utf8proc_tolower,
    U.utf8proc_grapheme_break_stateful
  )
end

---@param text string Not empty
---@param form string
---@return string
local function normalize(text, form)
  local U, options, count, room, codes = utf8proc(), FORMS[form] + STABLE, #text, 0, nil
  while count > room do
    -- The text takes the codes' place, and ends with a zero.
    room, codes = count, ffi.new("int32_t[?]", count + 1)
    count = tonumber(U.utf8proc_decompose(text, #text, codes, room, options)) --[[@as integer]]
  end
  return ffi.string(codes, U.utf8proc_reencode(codes, count, options))
end

--- Some versions of utf8proc lose the vowel U+11A7 after a Hangul syllable. It combines with
--- nothing, so the text on each side of it is normalized alone.
---@param text string
---@param form "NFC"|"NFD"|"NFKC"|"NFKD"
---@return string
function unicode.normalize(text, form)
  if not text:find(VOWEL, 1, true) then return normalize(text, form) end
  local parts = {}
  for part in (text .. VOWEL):gmatch("(.-)" .. VOWEL) do
    parts[#parts + 1] = part == "" and part or normalize(part, form)
  end
  return table.concat(parts, VOWEL)
end

--- Any bytes as UTF-8, with one U+FFFD for each character that is cut short and each stray byte.
---@param bytes string
---@return string
function unicode.repair(bytes)
  local parts, at = {}, 0
  while true do
    local valid = tonumber(C.lg_utf8_span(ffi.cast(Bytes, bytes) + at, #bytes - at))
    parts[#parts + 1], at = bytes:sub(at + 1, at + valid), at + valid
    if at == #bytes then return table.concat(parts, unicode.REPLACEMENT) end
    local bad = math.min(3, #bytes - at)
    while bad > 1 and C.lg_utf8_span(bytes:sub(at + 1, at + bad) .. "\128\128", bad + 2) == 0 do
      bad = bad - 1
    end
    at = at + bad
  end
end

return unicode
