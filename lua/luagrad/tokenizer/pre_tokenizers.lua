-- Pre-tokenizers, which cut a text into the words that the model sees. Each hands its pieces to
-- the next step, and never an empty one.
local C = require("luagrad.io.native")
local pairs = require("luagrad.internal.pairs")
local regex = require("luagrad.tokenizer.regex")

local pre_tokenizers = {}

--- Adds the ids of a piece to the results. `is_first` is whether it starts the whole text.
---@alias luagrad.tokenizer.Step fun(piece: string, is_first: boolean)

-- Whether a stretch of text joins the one before it, by whether each is a match.
---@type table<string, fun(before: boolean, after: boolean): boolean>
local BEHAVIORS = {
  Removed = function() return false end,
  Isolated = function() return false end,
  Contiguous = function(before, after) return before == after end,
  MergedWithPrevious = function(before, after) return after and not before end,
  MergedWithNext = function(before, after) return before and not after end,
}

---@param pattern luagrad.tokenizer.Regex
---@param joins fun(before: boolean, after: boolean): boolean One of the BEHAVIORS
---@param emit luagrad.tokenizer.Step
---@param inverts? boolean Whether what lies between the matches counts as the matches
---@return luagrad.tokenizer.Step
local function splitting(pattern, joins, emit, inverts)
  local removes = joins == BEHAVIORS.Removed
  return function(text, is_first)
    local start, at, before = 0, 0, false
    local first, last = pattern:find(text, 0)
    while start < #text do
      local is_done, is_match, ending = at == #text, first == at, first or #text
      if is_match then
        ending, first, last = last, pattern:next(text, last)
      end
      is_match = is_match ~= (inverts or false)
      if at > start and (is_done or not joins(before, is_match)) then
        if not (removes and before) then emit(text:sub(start + 1, at), is_first and start == 0) end
        start = at
      end
      at, before = ending, is_match
    end
  end
end

--- Keeps only the matches.
---@param pattern string
---@param emit luagrad.tokenizer.Step
---@return luagrad.tokenizer.Step
local function words(pattern, emit)
  local compiled = regex.new(pattern)
  return function(text, is_first)
    local first, last = compiled:find(text, 0)
    while first do
      emit(text:sub(first + 1, last), is_first and first == 0)
      first, last = compiled:next(text, last)
    end
  end
end

local PUNCTUATION = [[\p{P}$+<=>^`|~]]
-- What \w means in Rust, in which `tokenizers` has some of its patterns.
pre_tokenizers.WORD = [[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200C\u200D]]

--- Each takes its Config and the next Step, and gives a Step.
---@type table<string, function>
local BUILDERS = {}

function BUILDERS.Whitespace(_, emit)
  return words(("[%s]+|[^%s\\s]+"):format(pre_tokenizers.WORD, pre_tokenizers.WORD), emit)
end

function BUILDERS.FixedLength(config, emit)
  local length = config:get("length", "a whole number", 5)
  if length < 1 or length > 1e5 then config:fail("length", "must be from 1 to 100000") end
  return words(("\\O{1,%d}"):format(length), emit)
end

function BUILDERS.Punctuation(config, emit)
  local behavior = config:choose("behavior", BEHAVIORS, "Isolated")
  return splitting(regex.new("[" .. PUNCTUATION .. "]"), behavior, emit)
end

function BUILDERS.CharDelimiterSplit(config, emit)
  local delimiter = regex.new(config:get("delimiter", "a character"), nil, true)
  return splitting(delimiter, BEHAVIORS.Removed, emit)
end

function BUILDERS.Split(config, emit)
  local inverts = config:get("invert", "a boolean", false)
  return splitting(config:pattern(), config:choose("behavior", BEHAVIORS), emit, inverts)
end

--- Those that run in C. Each takes its Config, and gives a list of cuts.
---@type table<string, fun(config: luagrad.tokenizer.Config): table[]>
local CUTS = {}

function CUTS.WhitespaceSplit() return { { rule = C.LG_BETWEEN_SPACES } } end
function CUTS.BertPreTokenizer() return { { rule = C.LG_BERT_WORDS } } end

function CUTS.Digits(config)
  local is_each = config:get("individual_digits", "a boolean")
  return { { rule = is_each and C.LG_EACH_DIGIT or C.LG_DIGIT_RUNS } }
end

function CUTS.ByteLevel(config)
  local cuts = {}
  if config:get("add_prefix_space", "a boolean") then
    cuts[1] = { rule = C.LG_MARK_SPACES, mark = " ", first = true, others = true }
  end
  if config:get("use_regex", "a boolean", true) then
    table.insert(cuts, { rule = C.LG_GPT2_WORDS })
  end
  table.insert(cuts, { rule = C.LG_SPELL_BYTES })
  return cuts
end

--- What stands for a space, and whether one is put before the first piece and before the others.
---@param config luagrad.tokenizer.Config
---@return string
---@return { first?: boolean, others?: boolean }
function pre_tokenizers.metaspace(config)
  local schemes = { always = { first = true, others = true }, first = { first = true }, never = {} }
  local default = config:get("add_prefix_space", "a boolean", true) and "always" or "never"
  return config:get("replacement", "a character"), config:choose("prepend_scheme", schemes, default)
end

function CUTS.Metaspace(config)
  local mark, prepends = pre_tokenizers.metaspace(config)
  return {
    { rule = C.LG_MARK_SPACES, mark = mark, first = prepends.first, others = prepends.others },
    config:get("split", "a boolean", true) and { rule = C.LG_BEFORE_MARKS, mark = mark } or nil,
  }
end

-- So that an unknown type's error lists them all.
for name, cut in pairs(CUTS) do
  BUILDERS[name] = cut
end

--- All the steps from a normalized text to its ids. Cuts in a row are one call of C.
---@param config luagrad.tokenizer.Config The whole file
---@param native luagrad.tokenizer.Native
---@return luagrad.tokenizer.Step
function pre_tokenizers.build(config, native)
  local steps, cuts, emit = config:stage("pre_tokenizer", "pretokenizers"), {}, nil
  local function rest() return #cuts == 0 and emit or native:cutting(cuts, emit) end
  for i = #steps, 1, -1 do
    local build = steps[i]:choose("type", BUILDERS)
    if CUTS[steps[i].fields.type] then
      local first = build(steps[i])
      cuts = table.move(cuts, 1, #cuts, #first + 1, first)
    else
      emit = build(steps[i], rest())
      cuts = {}
    end
  end
  return rest()
end

return pre_tokenizers
