-- Reads a model, which turns one word into ids. From here on ids count from 1.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local ffi = require("ffi")
local json = require("luagrad.io.json")
local pairs = require("luagrad.internal.pairs")

local KINDS =
  { BPE = C.LG_BPE, WordPiece = C.LG_WORDPIECE, Unigram = C.LG_UNIGRAM, WordLevel = C.LG_WORDLEVEL }
-- SentencePiece scores an unknown character this far below its worst token.
local UNKNOWN_PENALTY = 10

---@class luagrad.tokenizer.Vocabulary
---@field ids table<string, integer>
---@field tokens table<integer, string>
---@field size integer The number of entries
---@field last integer The highest id

--- From an object of ids by token, or from Unigram's list of tokens and scores.
---@param config luagrad.tokenizer.Config
---@param native luagrad.tokenizer.Native
---@param is_scored boolean
---@return luagrad.tokenizer.Vocabulary
---@return number[] scores By id, and from 0 for an unknown character
local function read_vocabulary(config, native, is_scored)
  local self, scores = { ids = {}, tokens = {}, size = 0, last = 0 }, { [0] = math.huge }
  local function add(token, id)
    if self.tokens[id] then config:fail("vocab", "gives two tokens the id %d", id - 1) end
    self.ids[config:check(token, "vocab's token", "a string")], self.tokens[id] = id, token
    self.size, self.last = self.size + 1, math.max(self.last, id)
    native:add_token(C.LG_VOCABULARY, token, id)
  end
  if is_scored then
    local entries = config:get("vocab", "a list")
    for id = 1, #entries do
      local entry = json.is_list(entries[id]) and entries[id] or {}
      add(entry[1], id)
      scores[id] = config:check(entry[2], "vocab's score", "a number")
      scores[0] = math.min(scores[0], scores[id] - UNKNOWN_PENALTY)
    end
  else
    for token, id in pairs(config:get("vocab", "an object")) do
      add(token, config:check(id, "vocab's id", "a whole number") + 1)
    end
  end
  return self, scores
end

---@param config luagrad.tokenizer.Config
---@param native luagrad.tokenizer.Native
---@param ids table<string, integer>
---@param prefix string
local function read_merges(config, native, ids, prefix)
  local merges = config:get("merges", "a list")
  local function id_of(token)
    return ids[token] or config:fail("merges", "needs %s, which vocab lacks", check.describe(token))
  end
  for rank = 1, #merges do
    local merge, left, right = merges[rank], nil, nil
    if type(merge) == "string" then
      left, right = merge:match("^([^ ]*) ([^ ]*)$")
    elseif type(merge) == "table" and #merge == 2 then
      left, right = merge[1], merge[2]
    end
    if not left then config:fail("merges", "has %s for a pair", check.describe(merge)) end
    if type(merge) == "table" or not merge:find("^#version") then
      local first, second = id_of(left), id_of(right)
      local merged = id_of(left .. right:sub(#prefix + 1))
      native:must(C.lg_add_merge(native.results, first, second, rank, merged))
    end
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
---@param native luagrad.tokenizer.Native
---@return luagrad.tokenizer.Vocabulary
return function(config, native)
  local kind = config:choose("type", KINDS, implied_type(config.fields))
  local vocabulary, scores = read_vocabulary(config, native, kind == KINDS.Unigram)
  local prefix = config:get("continuing_subword_prefix", "a string", "")
  local suffix = config:get("end_of_word_suffix", "a string", "")
  local unknown = config:get("unk_token", "a string", false)
  ---@type any
  local model = ffi.new("lg_word_model", {
    kind = kind,
    -- A file may lack the unknown token, as long as no text needs it.
    unknown = vocabulary.ids[unknown] or 0,
    prefix = prefix,
    prefix_length = #prefix,
    suffix = suffix,
    suffix_length = #suffix,
    drops_unknown = not unknown,
    fuses_unknown = config:get("fuse_unk", "a boolean", false),
    ignores_merges = config:get("ignore_merges", "a boolean", false),
    max_characters = config:get("max_input_chars_per_word", "a whole number", 100),
  })
  for byte = 0, config:get("byte_fallback", "a boolean", false) and 255 or -1 do
    model.byte_ids[byte] = vocabulary.ids[("<0x%02X>"):format(byte)] or 0
  end
  if kind == KINDS.Unigram then
    model.unknown = config:get("unk_id", "a whole number", -1) + 1
    if model.unknown > #scores then config:fail("unk_id", "is not in vocab") end
  elseif kind == KINDS.BPE then
    if config:get("dropout", "a number", 0) ~= 0 then
      config:fail("dropout", "asks for random merges, which luagrad lacks; set it to null")
    end
    read_merges(config, native, vocabulary.ids, prefix)
  end
  native:must(
    C.lg_set_word_model(
      native.results,
      model,
      ffi.new("double[?]", #scores + 1, scores),
      #scores + 1
    )
  )
  return vocabulary
end
