-- A model's tokens and their ids. From here on ids count from 1.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local json = require("luagrad.io.json")
local pairs = require("luagrad.internal.pairs")

---@class luagrad.tokenizer.Vocabulary
---@field ids table<string, integer>
---@field tokens table<integer, string>
---@field size integer The number of entries
---@field last integer The highest id
---@field scores number[] For Unigram
---@field unknown_id? integer
---@field origin string
local Vocabulary = {}
Vocabulary.__index = Vocabulary

--- From an object of ids by token, or from Unigram's list of tokens and scores.
---@param config luagrad.tokenizer.Config The model
---@param is_scored boolean
---@return luagrad.tokenizer.Vocabulary
function Vocabulary.read(config, is_scored)
  local self = { ids = {}, tokens = {}, scores = {}, size = 0, last = 0, origin = config.origin }
  local function add(token, id)
    if self.tokens[id] then config:fail("vocab", "gives two tokens the id %d", id - 1) end
    self.ids[config:check(token, "vocab's token", "a string")], self.tokens[id] = id, token
    self.size, self.last = self.size + 1, math.max(self.last, id)
  end
  if is_scored then
    local entries = config:get("vocab", "a list")
    for id = 1, #entries do
      local entry = json.is_list(entries[id]) and entries[id] or {}
      add(entry[1], id)
      self.scores[id] = config:check(entry[2], "vocab's score", "a number")
    end
  else
    for token, id in pairs(config:get("vocab", "an object")) do
      add(token, config:check(id, "vocab's id", "a whole number") + 1)
    end
  end
  self.unknown_id = is_scored and config:get("unk_id", "a whole number", -1) + 1
    or self.ids[config:get("unk_token", "a string", false)]
  return setmetatable(self, Vocabulary)
end

--- The id for text that has no token. A file may lack it, as long as it is never needed.
---@param word string
---@return integer
function Vocabulary:unknown(word)
  if self.tokens[self.unknown_id] then return self.unknown_id end
  return fail("%s has no token for %s, and no unknown token", self.origin, check.describe(word))
end

--- Adds the tokens "<0x00>" to "<0xFF>" that spell `bytes`, if there are all of them.
---@param bytes string
---@param ids integer[]
---@return boolean
function Vocabulary:fall_back(bytes, ids)
  local count = #ids
  for i = 1, #bytes do
    ids[count + i] = self.ids[("<0x%02X>"):format(bytes:byte(i))]
    if not ids[count + i] then
      for added = count + 1, count + i do
        ids[added] = nil
      end
      return false
    end
  end
  return true
end

return Vocabulary
