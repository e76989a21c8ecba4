-- Added tokens, such as "<|endoftext|>", which are found in a text before anything cuts it.
local C = require("luagrad.io.native")
local ffi = require("ffi")
local normalizers = require("luagrad.tokenizer.normalizers")
local pre_tokenizers = require("luagrad.tokenizer.pre_tokenizers")
local regex = require("luagrad.tokenizer.regex")

local AFTER_WORD = regex.new(("\\G(?<=[%s])"):format(pre_tokenizers.WORD))
local BEFORE_WORD = regex.new(("\\G[%s]"):format(pre_tokenizers.WORD))
local SPACES, LAST_SPACES = regex.new([[\G\s*+]]), regex.new([[(?<!\s)\s*+\z]])

---@class luagrad.tokenizer.AddedToken
---@field id integer
---@field content string
---@field form string What is looked for, and decoded
---@field special boolean
---@field normalized boolean Whether it is looked for after the normalizer, and not before
---@field single_word boolean
---@field lstrip boolean Whether it takes in the spaces before it
---@field rstrip boolean

--- Gives `emit` the text between the tokens of a trie, taking the leftmost and then the longest.
---@param native luagrad.tokenizer.Native
---@param trie integer Which holds positions in `list`
---@param list luagrad.tokenizer.AddedToken[]
---@param skips_special boolean
---@param emit luagrad.tokenizer.Step
---@return luagrad.tokenizer.Step
local function finding(native, trie, list, skips_special, emit)
  local results, span = native.results, ffi.new("int32_t[2]")
  return function(text, is_first)
    local done, ending = 0, 0
    while true do
      span[0] = ending
      local token = list[C.lg_find_token(results, trie, text, #text, span)]
      if not token then break end
      local at = span[0]
      ending = span[1]
      local is_skipped = skips_special and token.special
        or token.single_word and (AFTER_WORD:find(text, at) or BEFORE_WORD:find(text, ending))
      if not is_skipped then
        local before = text:sub(done + 1, at)
        if token.lstrip then before = before:sub(1, (LAST_SPACES:find(before, 0))) end
        if before ~= "" then emit(before, is_first and done == 0) end
        native:must(C.lg_add_id(results, token.id))
        done = token.rstrip and select(2, SPACES:find(text, ending)) or ending
      end
    end
    if done < #text then emit(done > 0 and text:sub(done + 1) or text, is_first and done == 0) end
  end
end

--- As in `tokenizers`, a token that the vocabulary lacks takes the next free id.
---@param config luagrad.tokenizer.Config The whole file
---@param vocabulary luagrad.tokenizer.Vocabulary
---@return table<string, luagrad.tokenizer.AddedToken>
---@return luagrad.tokenizer.AddedToken[]
local function read(config, vocabulary)
  local by_content, list, last = {}, {}, vocabulary.size
  for _, entry in ipairs(config:children("added_tokens", {})) do
    local content = entry:get("content", "a string")
    if content ~= "" then
      local token = by_content[content] or { content = content }
      token.id = token.id or vocabulary.ids[content] or last + 1
      for _, flag in ipairs({ "special", "normalized", "single_word", "lstrip", "rstrip" }) do
        token[flag] = entry:get(flag, "a boolean", false)
      end
      by_content[content], list[#list + 1], last = token, token, math.max(last, token.id)
    end
  end
  return by_content, list
end

---@class luagrad.tokenizer.AddedTokens
---@field by_content table<string, luagrad.tokenizer.AddedToken>
---@field by_id table<integer, luagrad.tokenizer.AddedToken>
---@field list luagrad.tokenizer.AddedToken[]
---@field encode table<boolean, luagrad.tokenizer.Step> By whether special tokens are plain text

---@param config luagrad.tokenizer.Config The whole file
---@param vocabulary luagrad.tokenizer.Vocabulary
---@param native luagrad.tokenizer.Native
---@return luagrad.tokenizer.AddedTokens
return function(config, vocabulary, native)
  local normalize, emit = normalizers(config, native), pre_tokenizers.build(config, native)
  local by_content, list = read(config, vocabulary)
  local added = { by_content = by_content, by_id = {}, list = list }
  local is_used = {}
  for i, token in ipairs(list) do
    added.by_id[token.id] = token
    token.form = token.normalized and normalize(token.content) or token.content
    local trie = token.normalized and C.LG_NORMALIZED_TOKENS or C.LG_RAW_TOKENS
    native:add_token(trie, token.form, i)
    is_used[trie] = true
  end
  local function encoder(skips_special)
    local function step(trie, rest)
      return is_used[trie] and finding(native, trie, list, skips_special, rest) or rest
    end
    local after = step(C.LG_NORMALIZED_TOKENS, emit)
    local function between(text, is_first)
      -- Once the normalizer has removed its first character, nothing starts the text.
      local normalized = normalize(text)
      is_first = is_first
        and (normalized:byte() == text:byte() or normalize(text:match("^.?[\128-\191]*")) ~= "")
      after(normalized, is_first)
    end
    return step(C.LG_RAW_TOKENS, between)
  end
  added.encode = { [false] = encoder(false), [true] = encoder(true) }
  return added
end
