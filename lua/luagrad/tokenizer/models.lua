-- The models, which turn one word into ids.
local Trie = require("luagrad.tokenizer.trie")
local Vocabulary = require("luagrad.tokenizer.vocabulary")
local pairs = require("luagrad.internal.pairs")
local unicode = require("luagrad.tokenizer.unicode")

local MAX_CACHED_WORDS, MAX_CACHED_BYTES = 2 ^ 15, 64
-- SentencePiece scores an unknown character this far below its worst token.
local UNKNOWN_PENALTY = 10

---@param vocabulary luagrad.tokenizer.Vocabulary
---@return luagrad.tokenizer.Trie
local function trie_of(vocabulary)
  local trie = Trie.new()
  for token, id in pairs(vocabulary.ids) do
    trie:add(token, id)
  end
  return trie
end

--- Each takes the Config and the Vocabulary, and gives a function from a word to a list of ids.
---@type table<string, function>
local BUILDERS = { BPE = require("luagrad.tokenizer.bpe") }

function BUILDERS.WordLevel(_, vocabulary)
  return function(word) return { vocabulary.ids[word] or vocabulary:unknown(word) } end
end

--- The longest token first (Wu et al., 2016). A word with any part unknown is unknown.
function BUILDERS.WordPiece(config, vocabulary)
  local trie, longest =
    trie_of(vocabulary), config:get("max_input_chars_per_word", "a whole number")
  local continuing = trie:node(config:get("continuing_subword_prefix", "a string"))
  return function(word)
    local ids, at = {}, 0
    local is_long = #word > longest and select(2, word:gsub("[^\128-\191]", "")) > longest
    while at < #word do
      local id, ending = trie:longest(word, at, at > 0 and continuing or 0)
      if is_long or not id then return { vocabulary:unknown(word) } end
      ids[#ids + 1], at = id, ending
    end
    return ids
  end
end

--- The tokens with the highest sum of scores (Kudo, 2018), by Viterbi's algorithm.
function BUILDERS.Unigram(config, vocabulary)
  local trie, scores, lowest = trie_of(vocabulary), vocabulary.scores, math.huge
  local edges, values = trie.edges, trie.values
  local falls_back = config:get("byte_fallback", "a boolean", false)
  local unknown = vocabulary.unknown_id --[[@as integer]]
  if unknown > #scores then config:fail("unk_id", "is not in vocab") end
  for _, score in ipairs(scores) do
    lowest = math.min(lowest, score)
  end

  --- For each offset, the last token of the best path to it, and where that starts.
  local function search(word)
    local totals, ids, starts, at = { [0] = 0 }, {}, {}, 0
    for i = 1, #word do
      totals[i], ids[i], starts[i] = 0, 0, -1
    end
    local function offer(ending, id, total)
      if starts[ending] < 0 or total > totals[ending] then
        totals[ending], ids[ending], starts[ending] = total, id, at
      end
    end
    while at < #word do
      local node, character_end, is_known = 0, at + unicode.width(word:byte(at + 1)), false
      for i = at + 1, #word do
        node = edges[node + word:byte(i)]
        if not node then break end
        if values[node] then
          offer(i, values[node], totals[at] + scores[values[node]])
          is_known = is_known or i == character_end
        end
      end
      if not is_known then
        offer(character_end, unknown, totals[at] + (lowest - UNKNOWN_PENALTY))
      end
      at = character_end
    end
    return ids, starts
  end

  return function(word)
    local path, starts = search(word)
    local cuts, ids = { #word }, {}
    repeat
      local at = starts[cuts[#cuts]]
      -- Unknown characters in a row are one token.
      while at > 0 and path[at] == unknown and path[cuts[#cuts]] == unknown do
        at = starts[at]
      end
      cuts[#cuts + 1] = at
    until at == 0
    for i = #cuts, 2, -1 do
      local id = path[cuts[i - 1]]
      local part = id == unknown and word:sub(cuts[i] + 1, cuts[i - 1])
      if part and not vocabulary.ids[part] then
        id = not (falls_back and vocabulary:fall_back(part, ids)) and vocabulary:unknown(part)
      end
      ids[#ids + 1] = vocabulary.ids[part] or id or nil
    end
    return ids
  end
end

--- Older files do not name their model.
---@param fields table
---@return string
local function implied_type(fields)
  if fields.merges then return "BPE" end
  if fields.continuing_subword_prefix then return "WordPiece" end
  return type(fields.vocab) == "table" and fields.vocab[1] and "Unigram" or "WordLevel"
end

---@param config luagrad.tokenizer.Config The model
---@return luagrad.tokenizer.Step
---@return luagrad.tokenizer.Vocabulary
return function(config)
  local build = config:choose("type", BUILDERS, implied_type(config.fields))
  local vocabulary = Vocabulary.read(config, build == BUILDERS.Unigram)
  local tokenize, cache, cached = build(config, vocabulary), {}, 0
  return function(word, ids)
    local found = cache[word]
    if not found then
      found = tokenize(word)
      -- Most words are one token, and then need no table.
      if #found == 1 then found = found[1] end
      if cached == MAX_CACHED_WORDS then
        cache, cached = {}, 0
      end
      if #word <= MAX_CACHED_BYTES then
        cache[word], cached = found, cached + 1
      end
    end
    local count = #ids
    if type(found) == "number" then
      ids[count + 1] = found
    else
      for i = 1, #found do
        ids[count + i] = found[i]
      end
    end
  end,
    vocabulary
end
