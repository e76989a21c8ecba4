-- At some sizes a function runs other ops than the file has. Often they come to the same, as when
-- the engine skips a broadcast from 1 to 1. So there the file is run, and compared with the trace.
local cut = require("luagrad.internal.cut")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local finally = require("luagrad.internal.finally")
local lg = require("luagrad.internal.api")
local sizes = require("luagrad.onnx.export.sizes")

local verify = {}

-- A run may make this many elements, or a few times those of the example.
local MAX_ELEMENTS, EXAMPLES = 2 ^ 27, 16
local RUNS_OF_EACH = 4
-- As a share of the largest magnitude.
local TOLERANCES = { float64 = 1e-7, float32 = 1e-3, float16 = 2e-2, bfloat16 = 1e-1 }

---@param program luagrad.export.Program
---@return number
local function cost_of(program)
  local cost = 0
  for _, op in ipairs(program.ops) do
    for _, y in ipairs(op.kind ~= "weight" and op.outputs or {}) do
      cost = cost + sizes.product(y.shape)
    end
    if op.body then cost = cost + (op.options.length or 1) * cost_of(op.body) end
  end
  return cost
end

---@param dims luagrad.export.Dim[]
---@param sample luagrad.export.Sample
---@return string
local function place_of(dims, sample)
  local words = {}
  for i, dim in ipairs(dims) do
    words[i] = ("%s is %d"):format(dim.text, sample.sizes[i])
  end
  return table.concat(words, " and ")
end

--- A message that names the first op in which a trace differs from the file's.
---@param dims luagrad.export.Dim[]
---@param sample luagrad.export.Sample
---@param written luagrad.export.Sample
---@return string
local function describe(dims, sample, written)
  local at = 1
  while sample.outline[at] and sample.outline[at] == written.outline[at] do
    at = at + 1
  end
  local op = sample.program.ops[at] or written.program.ops[at] or sample.program.ops[at - 1]
  local text = "one file cannot serve both where %s, and where %s%s. Write a loop over a size with "
    .. "lg.scan and a table of numbers with lg.range, or give the dimension a min or a max"
  return text:format(
    place_of(dims, sample),
    place_of(dims, written),
    op and sample.key ~= written.key and (": they part at %s, %s"):format(op.label, op.source) or ""
  )
end

--- Picks the traces to run: those at small sizes, and the cheapest and dearest of each kind. Where
--- none is affordable, the file gets a limit instead.
---@param dims luagrad.export.Dim[]
---@param others luagrad.export.Sample[] Those that the file is not made from
---@param example luagrad.export.Sample
---@return luagrad.export.Sample[]
function verify.choose(dims, others, example)
  local limit, costs, order = math.max(MAX_ELEMENTS, EXAMPLES * cost_of(example.program)), {}, {}
  for i, sample in ipairs(others) do
    costs[sample], order[sample] = cost_of(sample.program), i
  end
  table.sort(others, function(a, b)
    if costs[a] ~= costs[b] then return costs[a] < costs[b] end
    return order[a] < order[b]
  end)
  local chosen, counts, dearest = {}, {}, {}
  for _, sample in ipairs(others) do
    if costs[sample] <= limit then dearest[sample.key] = sample end
  end
  for _, sample in ipairs(others) do
    counts[sample.key] = (counts[sample.key] or 0) + 1
    local is_wanted = sample.is_small
      or counts[sample.key] <= RUNS_OF_EACH
      or dearest[sample.key] == sample
    local dim = dims[sample.varied]
    if dearest[sample.key] then
      chosen[#chosen + 1] = costs[sample] <= limit and is_wanted and sample or nil
    elseif dim and sample.sizes[sample.varied] > dim.size then
      dim.max = math.min(dim.max, sample.sizes[sample.varied] - 1)
    else
      chosen[#chosen + 1] = sample
    end
  end
  return chosen
end

--- The example repeated or cut to a shape. Floats get noise, since an example is often all zeros.
---@param example luagrad.Tensor
---@param like luagrad.GraphValue
---@param is_plain boolean Its integers are all 1, which suits a position or a length at any size
---@return luagrad.Tensor
local function input_like(example, like, is_plain)
  local is_float, x = dtypes.traits[like.dtype].category == "float", example:detach()
  if not engine.has_values(x) or x:numel() == 0 or is_plain and not is_float then
    x = lg.ones(like.shape, { dtype = like.dtype, device = like.device })
  end
  for dim, size in ipairs(like.shape) do
    local positions = lg.range(0, size - 1, { device = x.device }) % x:size(dim) + 1
    x = x:index_select(dim, positions)
  end
  return is_float and x * (1 - lg.rand_like(x) / 4) + lg.rand_like(x) / 8 or x:clone()
end

---@param found luagrad.Tensor
---@param wanted luagrad.Tensor
---@param is_random boolean
---@return boolean
local function agrees(found, wanted, is_random)
  if found.shape ~= wanted.shape then return false end
  if is_random or found:numel() == 0 then return true end
  local tolerance = TOLERANCES[wanted.dtype] or 0
  found, wanted = found:to("cpu"):to("float64"), wanted:to("cpu"):to("float64")
  local scale = lg.where(wanted:isfinite(), wanted:abs(), 0):max()
  local is_near = (found - wanted):abs():le(tolerance * (scale + 1e-3))
  return is_near
    :logical_or(found:eq(wanted))
    :logical_or(found:isnan() * wanted:isnan())
    :all()
    :item()
end

---@param run function The file
---@param sample luagrad.export.Sample
---@param job luagrad.export.Job
---@param is_random boolean
---@return boolean
local function serves(run, sample, job, is_random)
  local traced = assert(job:trace(sample.sizes))
  local nodes, examples = traced.nodes, job.examples
  for _, is_plain in ipairs({ false, true }) do
    local inputs, copies = {}, {}
    for i, point in ipairs(nodes.arguments) do
      inputs[i] = input_like(examples[i], point.value, is_plain)
      copies[i] = inputs[i]:to("cpu"):clone()
    end
    ---@type any[]
    local wanted = { pcall(lg.no_grad, cut(nodes, nodes.arguments, nodes.results), unpack(inputs)) }
    if wanted[1] then
      ---@type any[]
      local found = { pcall(lg.no_grad, run, unpack(copies)) }
      for i, pick in ipairs(traced.picks) do
        if not (found[1] and agrees(found[i + 1], wanted[pick + 1], is_random)) then
          return false
        end
      end
      return true
    end
  end
  return false
end

---@param run function The file
---@param chosen luagrad.export.Sample[]
---@param job luagrad.export.Job
---@param written luagrad.export.Sample One that the file is made from
---@param is_random boolean
---@return string? problem
function verify.run(run, chosen, job, written, is_random)
  local state = lg.get_rng_state()
  return finally(function() lg.set_rng_state(state) end, function()
    lg.seed(1)
    -- A failure at an ordinary size says more than one at a size of 1.
    for _, is_small in ipairs({ false, true }) do
      for _, sample in ipairs(chosen) do
        if sample.is_small == is_small and not lg.scope(serves, run, sample, job, is_random) then
          return describe(job.dims, sample, written)
        end
      end
    end
  end)
end

return verify
