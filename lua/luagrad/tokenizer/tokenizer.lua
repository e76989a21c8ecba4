-- A tokenizer: its stages put together, and its methods.
local C = require("luagrad.io.native")
local Config = require("luagrad.tokenizer.config")
local Native = require("luagrad.tokenizer.native")
local added_tokens = require("luagrad.tokenizer.added_tokens")
local check = require("luagrad.internal.check")
local decoders = require("luagrad.tokenizer.decoders")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local layout = require("luagrad.tokenizer.layout")
local models = require("luagrad.tokenizer.models")
local pairs = require("luagrad.internal.pairs")
local receiver = require("luagrad.internal.receiver")
local templates = require("luagrad.tokenizer.templates")
local unicode = require("luagrad.tokenizer.unicode")

local MAX_TEXT_MIB = 64
local PAD_TOKENS = { "[PAD]", "<pad>", "<|pad|>", "<|padding|>" }

--- Turns text into ids that count from 1, so each is one more than Python's.
---@class luagrad.Tokenizer
---@field size integer The highest id
---@field pad_id integer What `encode_batch` pads with
---@field package _results any
---@field package _vocabulary luagrad.tokenizer.Vocabulary
---@field package _added luagrad.tokenizer.AddedTokens
---@field package _templates luagrad.tokenizer.Templates
---@field package _inserted table<integer, true> The ids that templates and padding put in
---@field package _defaults luagrad.EncodeBatchOptions
---@field package _join fun(tokens: string[]): string
local Tokenizer = {}

---@class luagrad.EncodeOptions
---@field add_special_tokens? boolean Whether to add the template's tokens, such as [CLS]: true
---@field split_special_tokens? boolean Whether special tokens in the text are plain text: false
---@field max_length? integer The most ids, counting the template's
---@field truncation? "longest_first"|"only_first"|"only_second" Which text of a pair is cut
---@field truncation_side? "right"|"left" The end that is cut

---@class luagrad.EncodeBatchOptions: luagrad.EncodeOptions
---@field pad_to? integer The width, in place of the longest text's
---@field pad_to_multiple_of? integer Rounds the width up
---@field padding_side? "right"|"left" The end that is padded
---@field pad_id? integer The tokenizer's unless given
---@field pad_type_id? integer 1 unless given
---@field device? string The CPU unless given

local function positive(value, name) return check.whole(value, name, 1, 2 ^ 31) end

local ENCODE_OPTIONS = {
  add_special_tokens = check.boolean,
  split_special_tokens = check.boolean,
  max_length = positive,
  truncation = { "longest_first", "only_first", "only_second" },
  truncation_side = { "right", "left" },
}
local BATCH_OPTIONS = {
  pad_to = positive,
  pad_to_multiple_of = positive,
  padding_side = { "right", "left" },
  pad_id = positive,
  pad_type_id = positive,
  device = check.string,
}
for name, kind in pairs(ENCODE_OPTIONS) do
  BATCH_OPTIONS[name] = kind
end
local DECODE_OPTIONS = { skip_special_tokens = check.boolean }

---@param self luagrad.Tokenizer
---@param text any
---@param name string
---@param options luagrad.EncodeBatchOptions
---@return integer count Of all the ids in the results
local function add_text(self, text, name, options)
  if type(text) ~= "string" then check.refuse(text, name, "a string, or a pair of them") end
  if #text > MAX_TEXT_MIB * 2 ^ 20 then
    fail("%s is over the limit of %d MiB", name, MAX_TEXT_MIB)
  end
  local valid = tonumber(C.lg_utf8_span(text, #text))
  if valid < #text then fail("%s is not UTF-8, at byte %d", name, valid + 1) end
  self._added.encode[options.split_special_tokens or false](text, true)
  return tonumber(self._results.ids.count) --[[@as integer]]
end

---@param self luagrad.Tokenizer
---@param input any
---@param name string
---@param options luagrad.EncodeBatchOptions
---@param type_ids? integer[] To fill too
---@return integer[] ids
local function encode(self, input, name, options, type_ids)
  local found, ends = self._results.ids, { [0] = 0, 0 }
  found.count = 0
  if type(input) == "table" and #check.list(input, name) == 2 then
    ends[1] = add_text(self, input[1], name, options)
    ends[2] = add_text(self, input[2], name, options)
  else
    ends[1] = add_text(self, input, name, options)
  end
  return layout.fill(found.at, ends, self._templates[#ends], options, type_ids)
end

--- The ids of a text, or of a pair `{ first, second }`, with the tokens that the template adds.
--- It never pads, and cuts only to a `max_length` that is given.
--- ```lua
--- local tokenizer = lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } })
--- print(tokenizer:encode("abba", { max_length = 3 }))
--- ```
---@param text string|string[]
---@param options? luagrad.EncodeOptions
---@return integer[]
function Tokenizer:encode(text, options)
  receiver(self, "_added", "encode")
  return (encode(self, text, "the text", check.options(options, ENCODE_OPTIONS)))
end

--- A list of texts or pairs as three tensors of batch x length, padded to the longest. The file's
--- own settings for truncation and padding are the defaults, but for a fixed width.
--- ```lua
--- local tokenizer = lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } })
--- print(tokenizer:encode_batch({ "abba", "b" }, { max_length = 3 }))
--- ```
---@param texts (string|string[])[]
---@param options? luagrad.EncodeBatchOptions
---@return luagrad.Tensor ids As int64
---@return luagrad.Tensor mask True at a token, and false at padding
---@return luagrad.Tensor type_ids Which text of a pair each token is in, from 1 as for an embedding
function Tokenizer:encode_batch(texts, options)
  receiver(self, "_added", "encode_batch")
  local settings = setmetatable({ pad_id = self.pad_id }, { __index = self._defaults })
  for name, value in pairs(check.options(options, BATCH_OPTIONS)) do
    settings[name] = value
  end
  positive(settings.pad_id, "pad_id")
  local rows, type_rows = {}, {}
  for i, text in ipairs(check.list(texts, "the texts")) do
    type_rows[i] = {}
    rows[i] = encode(self, text, "text " .. i, settings, type_rows[i])
  end
  return layout.pad(rows, type_rows, settings)
end

--- The id of a token as the vocabulary spells it, or nil.
--- ```lua
--- print(lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } }):token_to_id("b"))
--- ```
---@param token string
---@return integer?
function Tokenizer:token_to_id(token)
  receiver(self, "_added", "token_to_id")
  if type(token) ~= "string" then check.refuse(token, "the token", "a string") end
  local added = self._added.by_content[token]
  return added and added.id or self._vocabulary.ids[token]
end

--- The token of an id as the vocabulary spells it, or nil.
--- ```lua
--- print(lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } }):id_to_token(2))
--- ```
---@param id integer
---@return string?
function Tokenizer:id_to_token(id)
  local added = receiver(self, "_added", "id_to_token")._added.by_id[check.whole(id, "an id")]
  return added and added.content or self._vocabulary.tokens[id]
end

--- What the decoder is given for an id, or nil if it is left out.
---@param self luagrad.Tokenizer
---@param id any
---@param options { skip_special_tokens?: boolean }
---@return string?
local function token_to_show(self, id, options)
  local added = self._added.by_id[check.whole(id, "an id")]
  local token = added and added.form
    or self._vocabulary.tokens[id]
    or fail("no token has the id %s; they run from 1 to %d", id, self.size)
  local skips = options.skip_special_tokens
  if skips == nil then skips = self._inserted[id] end
  if not (skips and added and added.special) then return token end
end

--- The text of a list or vector of ids. It leaves out the special tokens that the template and
--- padding put in, such as [CLS], and keeps others, such as [MASK]. `skip_special_tokens` leaves
--- out all of them or none. Part of a character comes out as U+FFFD.
--- ```lua
--- local tokenizer = lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } })
--- print(tokenizer:decode({ 2, 1 }))
--- ```
---@param ids integer[]|luagrad.Tensor
---@param options? { skip_special_tokens?: boolean }
---@return string
function Tokenizer:decode(ids, options)
  receiver(self, "_added", "decode")
  options = check.options(options, DECODE_OPTIONS)
  if is_tensor(ids) and ids.ndim ~= 1 then fail("the ids must be a vector, not %s", ids.shape) end
  local tokens = {}
  for _, id in ipairs(is_tensor(ids) and ids:totable() or check.list(ids, "the ids")) do
    tokens[#tokens + 1] = token_to_show(self, id, options)
  end
  return self._join(tokens)
end

--- A function that takes ids one at a time, as a model makes them, and gives the text that each
--- adds. Part of a character waits for the rest. Called with no id, it gives what still waits.
--- ```lua
--- local stream = lg.tokenizer.new({ model = { vocab = { a = 0, b = 1 }, merges = {} } }):stream()
--- print(stream(2) .. stream(1) .. stream())
--- ```
---@param options? { skip_special_tokens?: boolean } As for `decode`
---@return fun(id?: integer): string
function Tokenizer:stream(options)
  receiver(self, "_added", "stream")
  options = { skip_special_tokens = check.options(options, DECODE_OPTIONS).skip_special_tokens }
  -- A token's text depends on the one before it, so those last written are decoded again.
  local written, waiting = {}, {}
  local function join(first, second)
    local tokens = table.move(first, 1, #first, 1, {})
    return self._join(table.move(second, 1, #second, #tokens + 1, tokens))
  end
  return define.caller("stream", function(id)
    if type(id) ~= "nil" then waiting[#waiting + 1] = token_to_show(self, id, options) end
    local new = join(written, waiting):sub(#join(written, {}) + 1)
    if new == "" or id and new:sub(-3) == unicode.REPLACEMENT then return "" end
    written, waiting = waiting, {}
    return new
  end)
end

-- Only a batch makes tensors, and an op would search each long list of ids for them.
for name, method in
  pairs(Tokenizer --[[@as table]])
do
  Tokenizer[name] = (name == "encode_batch" and define.op or define.caller)(name, method)
end

--- Finds the token to pad with. Where there is none any will do, since the mask hides it.
---@param self luagrad.Tokenizer
local function choose_padding(self)
  local id = self._defaults.pad_id
  for _, token in ipairs(PAD_TOKENS) do
    local named = self:token_to_id(token)
    id = id or named
    if named and named == id then self._inserted[id] = true end
  end
  for _, token in ipairs(self._added.list) do
    id = id or token.special and token.id or nil
  end
  self.pad_id = id or 1
end

---@param origin string
---@param fields any
---@return luagrad.Tokenizer
return function(origin, fields)
  local config = Config.new(origin, fields)
  local native = Native.new(origin)
  local vocabulary = models(config:child("model"), native)
  local added = added_tokens(config, vocabulary, native)
  local self = setmetatable({
    size = vocabulary.last,
    _results = native.results,
    _vocabulary = vocabulary,
    _added = added,
    _templates = templates(config),
    _inserted = {},
    _defaults = layout.defaults(config),
    _join = decoders(config),
  }, { __index = Tokenizer })
  for _, token in ipairs(added.list) do
    self.size = math.max(self.size, token.id)
  end
  for _, template in ipairs(self._templates) do
    for _, part in ipairs(template) do
      for _, id in ipairs(part.ids or {}) do
        self._inserted[id] = true
      end
    end
  end
  choose_padding(self)
  return self
end
