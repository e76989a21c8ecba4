-- Normalizers, which rewrite a text before it is cut into words.
local byte_level = require("luagrad.tokenizer.byte_level")
local regex = require("luagrad.tokenizer.regex")
local unicode = require("luagrad.tokenizer.unicode")

---@alias luagrad.tokenizer.Normalizer fun(text: string): string

---@param pattern string
---@param replacement string|fun(match: string): string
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

---@param step luagrad.tokenizer.Normalizer
---@return luagrad.tokenizer.Normalizer
local function unless_ascii(step)
  return function(text) return unicode.is_ascii(text) and text or step(text) end
end

---@type table<string, fun(config: luagrad.tokenizer.Config): luagrad.tokenizer.Normalizer>
local BUILDERS = { Precompiled = require("luagrad.tokenizer.precompiled") }

for _, form in ipairs({ "NFC", "NFD", "NFKC", "NFKD" }) do
  BUILDERS[form] = function()
    return function(text) return unicode.normalize(text, form) end
  end
end

function BUILDERS.Lowercase() return unicode.lower end
function BUILDERS.ByteLevel() return byte_level.spell end
function BUILDERS.StripAccents() return unless_ascii(replacing([[\p{M}+]], "")) end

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

local IDEOGRAPH = [[[\u4E00-\u9FFF\u3400-\u4DBF\uF900-\uFAFF\x{20000}-\x{2A6DF}]]
  .. [=[\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]]=]

function BUILDERS.BertNormalizer(config)
  local cleans, lowers = config:get("clean_text", "a boolean"), config:get("lowercase", "a boolean")
  local function set_apart(ideograph) return " " .. ideograph .. " " end
  return chain({
    cleans and replacing([=[[\p{Cc}\p{Cf}\p{Co}\uFFFD&&[^\t\n\r]]+]=], ""),
    cleans and replacing([=[[\s&&[^ ]]]=], " "),
    config:get("handle_chinese_chars", "a boolean")
      and unless_ascii(replacing(IDEOGRAPH, set_apart)),
    config:get("strip_accents", "a boolean", lowers)
      and unless_ascii(chain({ BUILDERS.NFD(config), replacing([[\p{Mn}+]], "") })),
    lowers and unicode.lower,
  })
end

---@param config luagrad.tokenizer.Config The whole file
---@return luagrad.tokenizer.Normalizer
return function(config)
  local steps = {}
  for i, step in ipairs(config:stage("normalizer", "normalizers")) do
    steps[i] = step:choose("type", BUILDERS)(step)
  end
  return chain(steps)
end
