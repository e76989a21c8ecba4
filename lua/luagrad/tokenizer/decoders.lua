-- Decoders, which turn tokens back into text. Each rewrites a list of strings.
local pre_tokenizers = require("luagrad.tokenizer.pre_tokenizers")
local regex = require("luagrad.tokenizer.regex")
local text = require("luagrad.io.text")
local unicode = require("luagrad.tokenizer.unicode")

---@alias luagrad.tokenizer.Decoder fun(tokens: string[]): string[]

---@param rewrite fun(token: string, position: integer, count: integer): string
---@return luagrad.tokenizer.Decoder
local function each(rewrite)
  return function(tokens)
    for i, token in ipairs(tokens) do
      tokens[i] = rewrite(token, i, #tokens)
    end
    return tokens
  end
end

-- English as WordPiece leaves it, and as it is written.
-- stylua: ignore
local CLEANUPS = {
  { " %.", "." }, { " %?", "?" }, { " !", "!" }, { " ,", "," }, { " ' ", "'" }, { " n't", "n't" },
  { " 'm", "'m" }, { " do not", " don't" }, { " 's", "'s" }, { " 've", "'ve" }, { " 're", "'re" },
}

---@param token string
---@return string
local function clean_up(token)
  for _, cleanup in ipairs(CLEANUPS) do
    token = token:gsub(cleanup[1], cleanup[2])
  end
  return token
end

---@param config luagrad.tokenizer.Config
---@param key string
---@return luagrad.tokenizer.Regex
local function literal(config, key)
  return regex.new(config:get(key, "a string"), config.origin .. ": " .. key, true)
end

---@type table<string, fun(config: luagrad.tokenizer.Config): luagrad.tokenizer.Decoder>
local BUILDERS = {}

function BUILDERS.Fuse()
  return function(tokens) return { table.concat(tokens) } end
end

-- GPT-2's alphabet spells each byte as a visible character: itself, or else the next from U+0100.
local byte_of, spare = {}, 256
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then
    code, spare = spare, spare + 1
  end
  if code >= 128 then
    byte_of[string.char(192 + math.floor(code / 64), 128 + code % 64)] = string.char(byte)
  end
end

--- A token with a character outside the alphabet, as an added one may be, stands for itself.
---@param token string
---@return string
local function read_bytes(token)
  local is_spelt = true
  local bytes = token:gsub("[^!-~][\128-\191]*", function(character)
    is_spelt = is_spelt and byte_of[character] ~= nil
    return byte_of[character]
  end)
  return is_spelt and bytes or token
end

function BUILDERS.ByteLevel()
  local read = each(read_bytes)
  return function(tokens) return { unicode.repair(table.concat(read(tokens))) } end
end

function BUILDERS.WordPiece(config)
  local prefix, cleans = config:get("prefix", "a string"), config:get("cleanup", "a boolean")
  return each(function(token, position)
    if position > 1 then
      token = token:sub(1, #prefix) == prefix and token:sub(#prefix + 1) or " " .. token
    end
    return cleans and clean_up(token) or token
  end)
end

function BUILDERS.Metaspace(config)
  local pattern, _, prepends = literal(config, "replacement"), pre_tokenizers.metaspace(config)
  return each(
    function(token, position)
      return pattern:replace(token, position == 1 and prepends.first and "" or " ")
    end
  )
end

function BUILDERS.BPEDecoder(config)
  local suffix = literal(config, "suffix")
  return each(function(token, position, count)
    local space = position < count and " " or ""
    return suffix:replace(token, space)
  end)
end

function BUILDERS.Replace(config)
  local pattern, content = config:pattern(), config:get("content", "a string")
  return each(function(token) return pattern:replace(token, content) end)
end

function BUILDERS.Strip(config)
  local mark = config:get("content", "a character")
  local left, right = config:get("start", "a whole number"), config:get("stop", "a whole number")
  return each(function(token)
    local first, last = 0, #token
    while first < left * #mark and token:sub(first + 1, first + #mark) == mark do
      first = first + #mark
    end
    while
      #token - last < right * #mark
      and last > first
      and token:sub(last - #mark + 1, last) == mark
    do
      last = last - #mark
    end
    return token:sub(first + 1, last)
  end)
end

--- A run of tokens like "<0xE2>" is one text, or else a U+FFFD for each.
function BUILDERS.ByteFallback()
  return function(tokens)
    local joined, run = {}, {}
    for i = 1, #tokens + 1 do
      local digits = tokens[i] and tokens[i]:match("^<0x(%x%x)>$")
      if digits then
        run[#run + 1] = string.char(tonumber(digits, 16))
      else
        if run[1] then
          local bytes = table.concat(run)
          joined[#joined + 1] = text.is_utf8(bytes) and bytes or unicode.REPLACEMENT:rep(#run)
        end
        joined[#joined + 1], run = tokens[i], {}
      end
    end
    return joined
  end
end

--- Connectionist temporal classification: repeats count once, and padding parts them.
function BUILDERS.CTC(config)
  local pad, delimiter = literal(config, "pad_token"), literal(config, "word_delimiter_token")
  local cleans = config:get("cleanup", "a boolean")
  return function(tokens)
    local kept = {}
    for i, token in ipairs(tokens) do
      local piece = token == tokens[i - 1] and "" or pad:replace(token, "")
      if cleans then piece = delimiter:replace(clean_up(piece), " ") end
      if piece ~= "" then kept[#kept + 1] = piece end
    end
    return kept
  end
end

---@param config luagrad.tokenizer.Config The whole file
---@return fun(tokens: string[]): string
return function(config)
  local steps, separator = {}, config.fields.decoder and "" or " "
  for i, step in ipairs(config:stage("decoder", "decoders")) do
    steps[i] = step:choose("type", BUILDERS)(step)
  end
  return function(tokens)
    for _, step in ipairs(steps) do
      tokens = step(tokens)
    end
    return table.concat(tokens, separator)
  end
end
