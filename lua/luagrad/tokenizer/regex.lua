-- Regular expressions, by Oniguruma, in whose dialect a tokenizer.json is written. Texts must be
-- valid UTF-8. Positions are byte offsets from 0, and a match ends before its `last`.
local C = require("luagrad.internal.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local library = require("luagrad.internal.library")

local regex = {}

local oniguruma = library.lazy({
  name = "onig",
  versions = { "5" },
  package = "libonig5",
  cdef = [[
    typedef struct { int allocated, count; int *first, *last; } luagrad_onig_region;
    typedef struct { void *encoding; const char *first, *last; } luagrad_onig_error;
    extern char OnigEncodingUTF8[], OnigSyntaxOniguruma[], OnigSyntaxASIS[];
    int onig_initialize(void **encodings, int count);
    int onig_new(void **regex, const char *pattern, const char *end, unsigned options,
                 void *encoding, void *syntax, luagrad_onig_error *);
    int onig_search(void *regex, const char *text, const char *end, const char *from,
                    const char *to, luagrad_onig_region *, unsigned options);
    int onig_error_code_to_str(char *message, int code, ...);
    luagrad_onig_region *onig_region_new(void);
    void onig_region_free(luagrad_onig_region *, int and_itself);
    void onig_free(void *regex);
  ]],
})

local MISMATCH, MAX_PATTERN = -1, 2 ^ 16
local Bytes = ffi.typeof("const char *")

local O, file = oniguruma()
-- It stays loaded when this Lua state closes, which would otherwise lose its global tables.
C.lg_open_library(file, false)
O.onig_initialize(ffi.new("void *[1]", O.OnigEncodingUTF8), 1)
---@type any
local region = ffi.gc(O.onig_region_new(), function(self) O.onig_region_free(self, 1) end)

---@param name string
---@param code integer
---@param details? any
local function refuse(name, code, details)
  local message = ffi.new("char[256]")
  O.onig_error_code_to_str(message, code, details or ffi.new("luagrad_onig_error[1]"))
  fail("%s: %s", name, ffi.string(message))
end

---@class luagrad.tokenizer.Regex
---@field compiled any
---@field name string
local Regex = {}
Regex.__index = Regex

---@param pattern string
---@param name? string For errors
---@param is_literal? boolean
---@return luagrad.tokenizer.Regex
function regex.new(pattern, name, is_literal)
  name = name or pattern
  if #pattern > MAX_PATTERN then fail("%s is over the limit of 64 KiB", name) end
  local made, details = ffi.new("void *[1]"), ffi.new("luagrad_onig_error[1]")
  local syntax, start =
    is_literal and O.OnigSyntaxASIS or O.OnigSyntaxOniguruma, ffi.cast(Bytes, pattern)
  local code = O.onig_new(made, start, start + #pattern, 0, O.OnigEncodingUTF8, syntax, details)
  if code ~= 0 then refuse(name, code, details) end
  local compiled = ffi.gc(made[0], function(self) O.onig_free(self) end)
  return setmetatable({ compiled = compiled, name = name }, Regex)
end

--- The first match that starts at `from` or later.
---@param text string
---@param from integer
---@return integer? first
---@return integer last
function Regex:find(text, from)
  local start = ffi.cast(Bytes, text)
  local ending = start + #text
  local at = O.onig_search(self.compiled, start, ending, start + from, ending, region, 0)
  if at < MISMATCH then refuse(self.name, at) end
  if at == MISMATCH then return nil, #text end
  -- After \K in a look-behind, a match could begin before the search.
  return math.max(region.first[0], from), region.last[0]
end

--- The match after the one that ended at `ended`. An empty match never touches the one before.
---@param text string
---@param ended integer
---@return integer? first
---@return integer last
function Regex:next(text, ended)
  if ended == #text then return nil, ended end
  local first, last = self:find(text, ended)
  if last > ended then return first, last end
  return self:find(text, select(2, text:find("^.[\128-\191]*", ended + 1)))
end

---@param text string
---@param replacement string
---@return string
function Regex:replace(text, replacement)
  local first, last = self:find(text, 0)
  if not first or text == "" then return text end
  local parts, count, done = {}, 0, 0
  repeat
    parts[count + 1] = text:sub(done + 1, first)
    parts[count + 2] = replacement
    count, done = count + 2, last
    first, last = self:next(text, last)
  until not first
  parts[count + 1] = text:sub(done + 1)
  return table.concat(parts)
end

return regex
