-- Normalizers, which rewrite a text before it is cut into words.
local C = require("luagrad.io.native")
local bit = require("bit")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local regex = require("luagrad.tokenizer.regex")
local unicode = require("luagrad.tokenizer.unicode")

-- utf8proc puts a run of combining marks in order in quadratic time.
local MAX_MARKS = 2048
local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

---@alias luagrad.tokenizer.Normalizer fun(text: string): string

---@param pattern string
---@param replacement string
---@return luagrad.tokenizer.Normalizer
local function replacing(pattern, replacement)
  local compiled = regex.new(pattern)
  return function(text) return compiled:replace(text, replacement) end
end

---@param steps (luagrad.tokenizer.Normalizer|false)[]
---@return luagrad.tokenizer.Normalizer
local function chain(steps)
  return function(text)
    for _, step in ipairs(steps) do
      if step then text = step(text) end
    end
    return text
  end
end

---@param native luagrad.tokenizer.Native
---@param changes integer
---@return luagrad.tokenizer.Normalizer|false
local function mapping(native, changes)
  if changes == 0 then return false end
  return function(text)
    return native:text(C.lg_map_characters(native.results, changes, text, #text))
  end
end

---@param digits string Without padding
---@return string
local function from_base64(digits)
  local values, bytes, count, bits, held = {}, ffi.new("uint8_t[?]", #digits), 0, 0, 0
  for i = 1, #BASE64 do
    values[BASE64:byte(i)] = i - 1
  end
  for i = 1, #digits do
    held, bits = bit.lshift(held, 6) + values[digits:byte(i)], bits + 6
    if bits >= 8 then
      bytes[count], count, bits = bit.rshift(held, bits - 8), count + 1, bits - 8
    end
  end
  return ffi.string(bytes, count)
end

--- Each takes its Config and the Native, and gives a Normalizer.
---@type table<string, function>
local BUILDERS = {}

for _, form in ipairs({ "NFC", "NFD", "NFKC", "NFKD" }) do
  BUILDERS[form] = function(_, native)
    return function(text)
      local marks = C.lg_longest_mark_run(native.results, text, #text)
      if marks > MAX_MARKS then
        fail("the text has %d combining marks in a row, over the limit of %d", marks, MAX_MARKS)
      end
      return marks < 0 and text or unicode.normalize(text, form)
    end
  end
end

function BUILDERS.Lowercase(_, native) return mapping(native, C.LG_LOWER) end
function BUILDERS.StripAccents(_, native) return mapping(native, C.LG_DROP_MARKS) end

function BUILDERS.ByteLevel(_, native)
  local cut = ffi.new("lg_cut", { rule = C.LG_SPELL_BYTES })
  return function(text)
    return native:text(C.lg_cut_text(native.results, cut, 1, false, text, #text, false))
  end
end

function BUILDERS.Precompiled(config, native)
  local digits = config:get("precompiled_charsmap", "a string"):match("^([%w+/]*)=?=?$")
  local map = from_base64(digits or "")
  local function normalize(text)
    return native:text(C.lg_map_graphemes(native.results, map, #map, text, #text))
  end
  -- This checks the map's sizes.
  normalize("")
  return normalize
end

function BUILDERS.Strip(config)
  return chain({
    config:get("strip_left", "a boolean") and replacing([[\A\s++]], ""),
    config:get("strip_right", "a boolean") and replacing([[(?<!\s)\s++\z]], ""),
  })
end

function BUILDERS.Prepend(config)
  local prefix = config:get("prepend", "a string")
  return function(text) return text == "" and text or prefix .. text end
end

function BUILDERS.Replace(config)
  local pattern, content = config:pattern(), config:get("content", "a string")
  return function(text) return pattern:replace(text, content) end
end

function BUILDERS.Nmt()
  return chain({
    replacing([=[[\u0001-\u0008\u000B\u000E-\u001F\u007F\u008F\u009F]]=], ""),
    replacing([=[[\t\n\f\r\u1680\u200B-\u200F\u2028\u2029\u2581\uFEFF\uFFFD]]=], " "),
  })
end

function BUILDERS.BertNormalizer(config, native)
  local function change(key, flag, default)
    return config:get(key, "a boolean", default) and flag or 0
  end
  local first = change("clean_text", C.LG_CLEAN)
    + change("handle_chinese_chars", C.LG_SET_IDEOGRAPHS_APART)
  local lower = change("lowercase", C.LG_LOWER)
  local strip = change("strip_accents", C.LG_DROP_NONSPACING_MARKS, lower > 0)
  return chain({
    mapping(native, first),
    strip > 0 and BUILDERS.NFD(config, native),
    mapping(native, strip + lower),
  })
end

---@param config luagrad.tokenizer.Config The whole file
---@param native luagrad.tokenizer.Native
---@return luagrad.tokenizer.Normalizer
return function(config, native)
  local steps = {}
  for i, step in ipairs(config:stage("normalizer", "normalizers")) do
    steps[i] = step:choose("type", BUILDERS)(step, native)
  end
  return chain(steps)
end
