-- Pre-tokenizers, which cut a text into the words that the model sees. Each hands its pieces to
-- the next step, and never an empty one.
local byte_level = require("luagrad.tokenizer.byte_level")
local regex = require("luagrad.tokenizer.regex")

local pre_tokenizers = {}

--- Adds the ids of a piece of text to a list. `is_first` tells whether it starts the whole text.
---@alias luagrad.tokenizer.Step fun(piece: string, ids: integer[], is_first: boolean)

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
  return function(text, ids, is_first)
    local start, at, before = 0, 0, false
    local first, last = pattern:find(text, 0)
    while start < #text do
      local is_done, is_match, ending = at == #text, first == at, first or #text
      if is_match then
        ending, first, last = last, pattern:next(text, last)
      end
      is_match = is_match ~= (inverts or false)
      if at > start and (is_done or not joins(before, is_match)) then
        if not (removes and before) then
          emit(text:sub(start + 1, at), ids, is_first and start == 0)
        end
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
  return function(text, ids, is_first)
    local first, last = compiled:find(text, 0)
    while first do
      emit(text:sub(first + 1, last), ids, is_first and first == 0)
      first, last = compiled:next(text, last)
    end
  end
end

local GPT2_WORD = [['(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]
local PUNCTUATION = [[\p{P}$+<=>^`|~]]
-- What \w means in Rust, in which `tokenizers` has some of its patterns.
pre_tokenizers.WORD = [[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200C\u200D]]

--- Each takes its Config and the next Step, and gives a Step.
---@type table<string, function>
local BUILDERS = {}

function BUILDERS.WhitespaceSplit(_, emit) return words([[\S+]], emit) end

function BUILDERS.Whitespace(_, emit)
  return words(("[%s]+|[^%s\\s]+"):format(pre_tokenizers.WORD, pre_tokenizers.WORD), emit)
end

function BUILDERS.BertPreTokenizer(_, emit)
  return words(("[^%s\\s]+|\\S"):format(PUNCTUATION), emit)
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

function BUILDERS.Digits(config, emit)
  local digits = config:get("individual_digits", "a boolean") and [[\p{N}]] or [[\p{N}+]]
  return splitting(regex.new(digits), BEHAVIORS.Isolated, emit)
end

function BUILDERS.CharDelimiterSplit(config, emit)
  local delimiter = regex.new(config:get("delimiter", "a character"), nil, true)
  return splitting(delimiter, BEHAVIORS.Removed, emit)
end

function BUILDERS.Split(config, emit)
  local inverts = config:get("invert", "a boolean", false)
  return splitting(config:pattern(), config:choose("behavior", BEHAVIORS), emit, inverts)
end

function BUILDERS.ByteLevel(config, emit)
  local adds_space = config:get("add_prefix_space", "a boolean")
  local function spell(word, ids, is_first) emit(byte_level.spell(word), ids, is_first) end
  local cut = config:get("use_regex", "a boolean", true) and words(GPT2_WORD, spell) or spell
  return function(text, ids, is_first)
    cut(adds_space and text:byte() ~= 32 and " " .. text or text, ids, is_first)
  end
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

function BUILDERS.Metaspace(config, emit)
  local mark, prepends = pre_tokenizers.metaspace(config)
  local marks, cut = { [" "] = mark }, emit
  if config:get("split", "a boolean", true) then
    cut = splitting(regex.new(mark, nil, true), BEHAVIORS.MergedWithNext, emit)
  end
  return function(text, ids, is_first)
    if text:find(" ", 1, true) then text = text:gsub(" ", marks) end
    local is_due = prepends.others or is_first and prepends.first
    if is_due and text:sub(1, #mark) ~= mark then text = mark .. text end
    local is_one_word = not text:find(mark, 2, true)
    return (is_one_word and emit or cut)(text, ids, is_first)
  end
end

---@param config luagrad.tokenizer.Config The whole file
---@param emit luagrad.tokenizer.Step The model
---@return luagrad.tokenizer.Step
function pre_tokenizers.build(config, emit)
  local steps = config:stage("pre_tokenizer", "pretokenizers")
  for i = #steps, 1, -1 do
    emit = steps[i]:choose("type", BUILDERS)(steps[i], emit)
  end
  return emit
end

return pre_tokenizers
