-- Byte-pair encoding (Sennrich et al., 2016): a word's characters are joined by the earliest merge
-- that applies, leftmost first, until none does.
local check = require("luagrad.internal.check")
local unicode = require("luagrad.tokenizer.unicode")

local floor = math.floor

---@param heap number[] Binary, with its least first
---@param value number
local function push(heap, value)
  local at = #heap + 1
  while at > 1 and heap[floor(at / 2)] > value do
    heap[at], at = heap[floor(at / 2)], floor(at / 2)
  end
  heap[at] = value
end

---@param heap number[]
---@return number
local function pop(heap)
  local least, moved, count, at = heap[1], heap[#heap], #heap - 1, 1
  while 2 * at <= count do
    local child = 2 * at
    if child < count and heap[child + 1] < heap[child] then child = child + 1 end
    if heap[child] >= moved then break end
    heap[at], at = heap[child], child
  end
  heap[at] = moved
  heap[count + 1] = nil
  return least
end

--- The rank of each pair of ids, by `left * base + right`, and the id that each rank makes.
---@param config luagrad.tokenizer.Config
---@param vocabulary luagrad.tokenizer.Vocabulary
---@param prefix string
---@return table<integer, integer>
---@return integer[]
local function read_merges(config, vocabulary, prefix)
  local ranks, results, merges, base = {}, {}, config:get("merges", "a list"), vocabulary.last + 1
  local function id_of(token)
    return vocabulary.ids[token]
      or config:fail("merges", "needs %s, which vocab lacks", check.describe(token))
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
      ranks[id_of(left) * base + id_of(right)] = rank
      results[rank] = id_of(left .. right:sub(#prefix + 1))
    end
  end
  return ranks, results
end

---@param config luagrad.tokenizer.Config
---@param vocabulary luagrad.tokenizer.Vocabulary
---@return fun(word: string): integer[]
return function(config, vocabulary)
  if config:get("dropout", "a number", 0) ~= 0 then
    config:fail("dropout", "asks for random merges, which luagrad lacks; set it to null")
  end
  local prefix = config:get("continuing_subword_prefix", "a string", "")
  local suffix = config:get("end_of_word_suffix", "a string", "")
  local has_unknown = config:get("unk_token", "a string", false)
  local fuses_unknown = config:get("fuse_unk", "a boolean", false)
  local falls_back = config:get("byte_fallback", "a boolean", false)
  local ignores_merges = config:get("ignore_merges", "a boolean", false)
  local ranks, results = read_merges(config, vocabulary, prefix)
  local ids, base = vocabulary.ids, vocabulary.last + 1

  --- With no unknown token, a character that the vocabulary lacks is left out.
  local function spell(word)
    local symbols, at, unknown = {}, 0, nil
    while at < #word do
      local ending = at + unicode.width(word:byte(at + 1))
      local token = word:sub(at + 1, ending)
      if at > 0 then token = prefix .. token end
      if ending == #word then token = token .. suffix end
      if ids[token] then
        symbols[#symbols + 1], unknown = unknown, nil
        symbols[#symbols + 1] = ids[token]
      elseif not (falls_back and vocabulary:fall_back(token, symbols)) and has_unknown then
        if not fuses_unknown then symbols[#symbols + 1] = unknown end
        unknown = vocabulary:unknown(token)
      end
      at = ending
    end
    symbols[#symbols + 1] = unknown
    return symbols
  end

  -- A heap of possible merges keeps this quick where a whole text is one word, as for Llama.
  return function(word)
    if ignores_merges and ids[word] then return { ids[word] } end
    local symbols = spell(word)
    -- A linked list. A symbol that was merged into the one before it is 0.
    local count, before, after, heap = #symbols, {}, {}, {}
    local function rank_at(at) return ranks[symbols[at] * base + (symbols[after[at]] or 0)] end
    local function offer(at)
      local rank = at > 0 and rank_at(at)
      if rank then push(heap, rank * count + at - 1) end
    end
    for at = 1, count do
      before[at], after[at] = at - 1, at + 1
      offer(at)
    end
    while heap[1] do
      local least = pop(heap)
      local rank, at = floor(least / count), least % count + 1
      if rank_at(at) == rank then
        local gone = after[at]
        symbols[at], symbols[gone] = results[rank], 0
        after[at], before[after[gone]] = after[gone], at
        offer(before[at])
        offer(at)
      end
    end
    local merged, at = {}, 1
    while at <= count do
      merged[#merged + 1], at = symbols[at], after[at]
    end
    return merged
  end
end
