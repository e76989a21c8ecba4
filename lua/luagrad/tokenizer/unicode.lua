-- Unicode's normal forms, lower case and graphemes, by utf8proc. Texts must be valid UTF-8.
local C = require("luagrad.io.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local library = require("luagrad.internal.library")
local regex = require("luagrad.tokenizer.regex")

local unicode = {}

local utf8proc = library.lazy({
  name = "utf8proc",
  versions = { "3", "2" },
  package = "libutf8proc2 or libutf8proc3",
  cdef = [[
    ptrdiff_t utf8proc_decompose(const char *text, ptrdiff_t length, int32_t *codes,
                                 ptrdiff_t room, int options);
    ptrdiff_t utf8proc_reencode(int32_t *codes, ptrdiff_t count, int options);
    ptrdiff_t utf8proc_iterate(const char *text, ptrdiff_t length, int32_t *code);
    ptrdiff_t utf8proc_encode_char(int32_t code, char *text);
    int32_t utf8proc_tolower(int32_t code);
    bool utf8proc_grapheme_break_stateful(int32_t before, int32_t after, int32_t *state);
  ]],
})

local STABLE, COMPAT, COMPOSE, DECOMPOSE = 2, 4, 8, 16
local FORMS = { NFC = COMPOSE, NFD = DECOMPOSE, NFKC = COMPOSE + COMPAT, NFKD = DECOMPOSE + COMPAT }
-- utf8proc puts a run of combining marks in order in quadratic time.
local MAX_MARK_BYTES = 4096
local MARKS = regex.new([[[\p{M}\uFF9E\uFF9F]{2,}]])

local Bytes = ffi.typeof("const char *")
local code, spelt = ffi.new("int32_t[1]"), ffi.new("char[4]")

unicode.REPLACEMENT = "\u{FFFD}"

--- The bytes in the character that starts with this one.
---@param lead integer
---@return integer
function unicode.width(lead)
  if lead < 0x80 then return 1 end
  return lead < 0xE0 and 2 or lead < 0xF0 and 3 or 4
end

---@param text string
---@return boolean
function unicode.is_ascii(text) return not text:find("[\128-\255]") end

---@param marks string
---@return string
local function check_marks(marks)
  if #marks <= MAX_MARK_BYTES then return marks end
  return fail("the text has a run of combining marks over the limit of %d bytes", MAX_MARK_BYTES)
end

---@param text string
---@param form "NFC"|"NFD"|"NFKC"|"NFKD"
---@return string
function unicode.normalize(text, form)
  if unicode.is_ascii(text) then return text end
  if #text > MAX_MARK_BYTES then MARKS:replace(text, check_marks) end
  local U, options, count, room, codes = utf8proc(), FORMS[form] + STABLE, #text, 0, nil
  while count > room do
    -- The text takes the codes' place, and ends with a zero.
    room, codes = count, ffi.new("int32_t[?]", count + 1)
    count = tonumber(U.utf8proc_decompose(text, #text, codes, room, options)) --[[@as integer]]
  end
  return ffi.string(codes, U.utf8proc_reencode(codes, count, options))
end

---@param character string
---@return string
local function lower_character(character)
  -- The only one whose lower case is two characters.
  if character == "\u{130}" then return "i\u{307}" end
  local U = utf8proc()
  U.utf8proc_iterate(character, #character, code)
  return ffi.string(spelt, U.utf8proc_encode_char(U.utf8proc_tolower(code[0]), spelt))
end

--- Each character by itself, so a final sigma is no special case.
---@param text string
---@return string
function unicode.lower(text)
  text = text:lower()
  return (text:gsub("[\194-\244][\128-\191]*", lower_character))
end

--- The end of the grapheme cluster that starts at the offset `at`.
---@param text string
---@param at integer
---@return integer
function unicode.grapheme_end(text, at)
  local lead, following = text:byte(at + 1), text:byte(at + 2) or 0
  if lead < 0x80 and lead ~= 13 and following < 0x80 then return at + 1 end
  local U, state, before = utf8proc(), ffi.new("int32_t[1]"), nil
  repeat
    local width = tonumber(U.utf8proc_iterate(ffi.cast(Bytes, text) + at, #text - at, code))
    if before and U.utf8proc_grapheme_break_stateful(before, code[0], state) then break end
    at, before = at + width, code[0]
  until at == #text
  return at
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
