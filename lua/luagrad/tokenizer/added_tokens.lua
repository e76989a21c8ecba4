-- Added tokens, such as "<|endoftext|>", which are found in a text before anything cuts it.
local Trie = require("luagrad.tokenizer.trie")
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
---@param trie luagrad.tokenizer.Trie
---@param emit luagrad.tokenizer.Step
---@param skips_special boolean
---@return luagrad.tokenizer.Step
local function finding(trie, emit, skips_special)
  local edges = trie.edges
  return function(text, ids, is_first)
    local done, at = 0, 0
    while at < #text do
      local token, ending = nil, at
      if edges[text:byte(at + 1)] then
        token, ending = trie:longest(text, at, 0)
      end
      local is_skipped = not token
        or skips_special and token.special
        or token.single_word and (AFTER_WORD:find(text, at) or BEFORE_WORD:find(text, ending))
      if not is_skipped then
        local before = text:sub(done + 1, at)
        if token.lstrip then before = before:sub(1, (LAST_SPACES:find(before, 0))) end
        if before ~= "" then emit(before, ids, is_first and done == 0) end
        ids[#ids + 1] = token.id
        done = token.rstrip and select(2, SPACES:find(text, ending)) or ending
      end
      at = token and ending or at + 1
    end
    if done < #text then emit(text:sub(done + 1), ids, is_first and done == 0) end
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
---@param normalize luagrad.tokenizer.Normalizer
---@param emit luagrad.tokenizer.Step The pre-tokenizer
---@return luagrad.tokenizer.AddedTokens
return function(config, vocabulary, normalize, emit)
  local by_content, list = read(config, vocabulary)
  local added = { by_content = by_content, by_id = {}, list = list, encode = {} }
  local raw, normalized = Trie.new(), Trie.new()
  for _, token in ipairs(list) do
    added.by_id[token.id] = token
    local trie = token.normalized and normalized or raw
    token.form = token.normalized and normalize(token.content) or token.content
    trie:add(token.form, token)
  end
  for _, skips_special in ipairs({ false, true }) do
    local after = finding(normalized, emit, skips_special)
    added.encode[skips_special] = finding(raw, function(text, ids, is_first)
      -- Once the normalizer has removed its first character, nothing starts the text.
      after(normalize(text), ids, is_first and normalize(text:match("^.[\128-\191]*")) ~= "")
    end, skips_special)
  end
  return added
end
