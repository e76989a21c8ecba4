-- Makes every rank's parameters a copy of rank 1's.
local collectives = require("luagrad.distributed.collectives")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local world = require("luagrad.distributed.world")

--- Every rank's text.
---@param text string
---@return string[]
local function gather_texts(text)
  local lengths = collectives.all_gather(lg.tensor(#text, { dtype = "int64" })):totable()
  local bytes, texts = {}, {}
  for i = 1, math.max(unpack(lengths)) do
    bytes[i] = text:byte(i) or 0
  end
  local rows = collectives.all_gather(lg.tensor(bytes, { dtype = "uint8" })):totable()
  for rank, row in ipairs(rows) do
    for i = 1, lengths[rank] do
      row[i] = string.char(row[i])
    end
    texts[rank] = table.concat(row, "", 1, lengths[rank])
  end
  return texts
end

--- Every rank raises the same error if the lists differ.
---@param parameters luagrad.Tensor[]
local function check_alike(parameters)
  local lines = {}
  for i, p in ipairs(parameters) do
    local frozen = p.requires_grad and "" or ", frozen"
    lines[i] = ("%s %s on %s%s\n"):format(p.dtype, p.shape, p.device:match("%a+"), frozen)
  end
  local texts = gather_texts(table.concat(lines))
  for rank = 2, world.size do
    local first, other, position = texts[1]:gmatch("(.-)\n"), texts[rank]:gmatch("(.-)\n"), 0
    while texts[rank] ~= texts[1] do
      local expected, found = first() or "missing", other() or "missing"
      position = position + 1
      if found ~= expected then
        local text =
          "the ranks have different models: parameter %d is %s in rank 1, and %s in rank %d"
        fail(text, position, expected, found, rank)
      end
    end
  end
end

---@type fun(p: luagrad.Tensor)
local copy_from_first = define.op(
  "data_parallel",
  function(p) p:copy_(collectives.broadcast(p)) end
)

--- One at a time, so that no second copy of the model is held.
---@param parameters luagrad.Tensor[]
return function(parameters)
  check_alike(parameters)
  for _, p in ipairs(parameters) do
    modes.no_grad(copy_from_first, p)
  end
end
