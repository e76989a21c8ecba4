-- Lays the ids of texts out for a model: cut to a length, put in a template, and padded.
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")

local layout = {}

-- Growing a list of ids would take as long as finding them. Loading table.new also puts it in the
-- host's `table`, which is put back as it was.
local hosts = rawget(table, "new")
local new_table = package.preload["table.new"]()
rawset(table, "new", hosts)

local SIDES = { Left = "left", Right = "right" }
local STRATEGIES =
  { LongestFirst = "longest_first", OnlyFirst = "only_first", OnlySecond = "only_second" }

--- The options of `encode_batch` that a file sets.
---@param config luagrad.tokenizer.Config The whole file
---@return luagrad.EncodeBatchOptions
function layout.defaults(config)
  local options = {}
  if config.fields.truncation then
    local truncation = config:child("truncation")
    options.max_length = truncation:get("max_length", "a whole number")
    options.truncation = truncation:choose("strategy", STRATEGIES, "LongestFirst")
    options.truncation_side = truncation:choose("direction", SIDES, "Right")
  end
  if config.fields.padding then
    local padding = config:child("padding")
    options.pad_id = padding:get("pad_id", "a whole number") + 1
    options.pad_type_id = padding:get("pad_type_id", "a whole number", 0) + 1
    options.padding_side = padding:choose("direction", SIDES, "Right")
    options.pad_to_multiple_of = math.max(1, padding:get("pad_to_multiple_of", "a whole number", 1))
  end
  return options
end

--- How many ids of each text fit in `room`.
---@param a integer
---@param b integer
---@param room number
---@param strategy? string
---@return integer[]
local function share(a, b, room, strategy)
  if a + b <= room then return { a, b } end
  if strategy == "only_first" or strategy == "only_second" then
    local kept = strategy == "only_first" and { room - b, b } or { a, room - a }
    if kept[strategy == "only_first" and 1 or 2] > 0 then return kept end
    fail("the truncation %s cannot bring %d and %d tokens down to %d", strategy, a, b, room)
  end
  local shorter = math.min(a, b, math.floor(room / 2))
  return a > b and { room - shorter, shorter } or { shorter, room - shorter }
end

--- The ids of one text or a pair in their template.
---@param found any The ids of the texts, as a C array
---@param ends integer[] Where each text ends in it, from [0] = 0
---@param template luagrad.tokenizer.Template
---@param options luagrad.EncodeBatchOptions
---@param type_ids? integer[] To fill too
---@return integer[] ids
function layout.fill(found, ends, template, options, type_ids)
  local room, adds = options.max_length or math.huge, options.add_special_tokens ~= false
  if adds then room = room - template.added end
  if room < 0 then
    fail("a max_length of %d has no room for the special tokens", options.max_length)
  end
  local lengths = share(ends[1], ends[#ends] - ends[1], room, options.truncation)
  local ids, count = new_table(lengths[1] + lengths[2] + template.added, 0), 0
  for _, part in ipairs(template) do
    local length = lengths[part.text] or adds and #part.ids or 0
    if part.text then
      local first = options.truncation_side == "left" and ends[part.text] - length
        or ends[part.text - 1]
      for i = 1, length do
        ids[count + i] = found[first + i - 1]
      end
    else
      table.move(part.ids, 1, length, count + 1, ids)
    end
    for i = 1, type_ids and length or 0 do
      type_ids[count + i] = part.type_id
    end
    count = count + length
  end
  return ids
end

---@param rows integer[][]
---@param type_rows integer[][]
---@param options luagrad.EncodeBatchOptions
---@return luagrad.Tensor ids
---@return luagrad.Tensor mask
---@return luagrad.Tensor type_ids
function layout.pad(rows, type_rows, options)
  local width, multiple = options.pad_to or 0, options.pad_to_multiple_of or 1
  for i, row in ipairs(rows) do
    if #row > (options.pad_to or math.huge) then
      fail("text %d has %d tokens, over the pad_to of %d; max_length would cut it", i, #row, width)
    end
    width = math.max(width, #row)
  end
  width = math.ceil(width / multiple) * multiple
  local tensors = {}
  for i, dtype in ipairs({ "int64", "bool", "int64" }) do
    tensors[i] = engine.empty({ #rows, width }, dtype)
  end
  local ids, types =
    ffi.cast("int64_t *", tensors[1]:data()), ffi.cast("int64_t *", tensors[3]:data())
  local mask = ffi.cast("bool *", tensors[2]:data())
  for i, row in ipairs(rows) do
    local skipped = options.padding_side == "left" and width - #row or 0
    for column = 1, width do
      local at, id = (i - 1) * width + column - 1, row[column - skipped]
      ids[at], mask[at] = id or options.pad_id, id ~= nil
      types[at] = type_rows[i][column - skipped] or options.pad_type_id or 1
    end
  end
  local device = options.device or "cpu"
  return tensors[1]:to(device), tensors[2]:to(device), tensors[3]:to(device)
end

return layout
