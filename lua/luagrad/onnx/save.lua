-- lg.onnx.save. The files in export/ do the work, in this order: samples, branches, program,
-- sizes, lower, model and verify.
local Trace = require("luagrad.internal.trace")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local model = require("luagrad.onnx.export.model")
local modes = require("luagrad.internal.modes")
local name_weights = require("luagrad.onnx.export.names")
local pairs = require("luagrad.internal.pairs")
local program_of = require("luagrad.onnx.export.program")
local read_nodes = require("luagrad.internal.nodes")
local samples_of = require("luagrad.onnx.export.samples")
local template = require("luagrad.internal.template")
local tree = require("luagrad.internal.tree")
local verify = require("luagrad.onnx.export.verify")

---@class luagrad.onnx
local onnx = {}

---@class luagrad.export.Job: luagrad.export.Plan
---@field f any
---@field inputs any[]
---@field examples luagrad.Tensor[] The tensors in the inputs
local Job = {}
Job.__index = Job

---@param value any
---@param name string
local function check_names(value, name)
  for _, text in ipairs(check.list(value, name, check.string)) do
    if text == "" then fail("%s has an empty name", name) end
  end
end

local OPTIONS = { dynamic = check.table, input_names = check_names, output_names = check_names }
local RANGE = { min = check.whole, max = check.whole, name = check.string }

---@param stem string
---@param index integer
---@param count integer
---@param path any[] Within a table of tensors
---@return string
local function name_at(stem, index, count, path)
  local name = count > 1 and ("%s_%d"):format(stem, index) or stem
  return path[1] ~= nil and name .. "." .. tree.format_path(path) or name
end

--- The names in an option, or else those of a model that was loaded, or else the default ones.
---@param f any
---@param options table
---@param what "input_names"|"output_names"
---@param names string[]
---@return string[]
local function chosen_names(f, options, what, names)
  local given = options[what]
  local own = members.is_module(f) and rawget(getmetatable(members.uncompiled(f)), what)
  if given and #given ~= #names then
    fail("%s has %d names for %d tensors", what, #given, #names)
  end
  return given or type(own) == "table" and #own == #names and own or names
end

--- Adds the dimensions that an entry of `dynamic` lists for the last of the job's tensors.
---@param job luagrad.export.Job
---@param listed any
---@param index integer The input's
local function add_dims(job, listed, index)
  local slot, seen = #job.examples, {}
  local x, what = job.examples[slot], ("dynamic[%d]"):format(index)
  for _, entry in ipairs(check.list(listed, what)) do
    local range = {}
    for key, value in pairs(type(entry) == "table" and entry or { entry }) do
      range[key] = value
    end
    local dim = check.dim(range[1], x.ndim, "a dimension in " .. what)
    if type(range[2]) ~= "nil" then fail("each range in %s must have one dimension", what) end
    range[1] = nil
    check.options(range, RANGE)
    local own = { slot = slot, dim = dim, size = x.shape[dim], name = range.name }
    own.text = ("dimension %d of input %d"):format(dim, index)
    if not own.size then fail("there is no %s, which is 0-d", own.text) end
    if seen[dim] then fail("%s lists dimension %d twice", what, dim) end
    own.min, own.max = math.max(range.min or 1, 1), range.max or math.huge
    if own.size < (range.min or 0) or own.size > own.max then
      fail("%s is %d, which is outside its own range", own.text, own.size)
    end
    seen[dim], job.dims[#job.dims + 1] = true, own
  end
end

---@param f any
---@param inputs any[]
---@param options table
---@return luagrad.export.Job
local function job_of(f, inputs, options)
  local job, names, dynamic = { f = f, inputs = inputs, examples = {}, dims = {} }, {}, {}
  for key, listed in pairs(options.dynamic or {}) do
    dynamic[check.whole(key, "each key of dynamic", 1, #inputs)] = listed
  end
  for i, input in ipairs(inputs) do
    local count = #names
    tree.map(input, function(x, path)
      job.examples[#names + 1], names[#names + 1] = x, name_at("input", i, #inputs, path)
      add_dims(job, dynamic[i] or {}, i)
    end)
    if #names == count and type(dynamic[i]) == "table" and dynamic[i][1] then
      fail("input %d holds no tensor, so it has no dimension to vary", i)
    end
  end
  job.input_names = chosen_names(f, options, "input_names", names)
  return setmetatable(job, Job)
end

--- Which of the graph's results each tensor that the function returns is, and its name.
---@param trace luagrad.Trace
---@param reads luagrad.Node[]
---@return integer[] picks
---@return string[] names
local function outputs_of(trace, reads)
  local position, found, picks, names = {}, {}, {}, {}
  for i, x in ipairs(trace.outputs) do
    position[handle.key(x)] = i
  end
  for i, read in ipairs(reads) do
    found[i] = read.value
  end
  local results = template.fill_list(trace.results, trace.outputs, found)
  for i = 1, trace.results.n do
    if type(results[i]) == "number" or type(results[i]) == "boolean" then
      fail("result %d is a Lua %s, and a file gives only tensors", i, type(results[i]))
    end
    tree.map(results[i], function(x, path)
      picks[#names + 1] = position[handle.key(x)]
      names[#names + 1] = name_at("output", i, trace.results.n, path)
    end, true)
  end
  if #picks == 0 then fail("the function returns no tensor") end
  return picks, names
end

--- The mode of the traces. Code that would work a tensor out from sizes in Lua must use ops in it.
---@param context any
---@param frame luagrad.Frame
local function for_export(context, frame)
  modes.note_sites(context, frame)
  frame.exports = true
end

--- Traces the function with its dynamic dimensions at these sizes. The first trace gives the names.
---@param job luagrad.export.Job
---@param at integer[]
---@param comparisons? luagrad.export.Comparison[] Gets those that the function makes
---@return { nodes: luagrad.Nodes, picks: integer[], reads: luagrad.Node[] }?
---@return string? problem What the function raised
function Job.trace(job, at, comparisons)
  local shapes, arguments, slot, reads = {}, {}, 0, {}
  for i, x in ipairs(job.examples) do
    shapes[i] = { unpack(x.shape) }
  end
  for i, dim in ipairs(job.dims) do
    shapes[dim.slot][dim.dim] = at[i]
  end
  local function placeholder(x)
    slot = slot + 1
    local made = engine.placeholder(shapes[slot], x.dtype, x.device)
    if x.requires_grad then made.requires_grad = true end
    return made
  end
  local options = { takes_trees = true, goes_on = true, on_reads = function(all) reads = all end }
  if comparisons then
    function options.on_compare(a, b, is_equality)
      comparisons[#comparisons + 1] = { a, b, is_equality = is_equality }
    end
  end
  local ok, trace = pcall(function()
    for i, input in ipairs(job.inputs) do
      arguments[i] = tree.map(input, placeholder)
    end
    return modes.run(for_export, Trace.record, options, job.f, unpack(arguments))
  end)
  if not ok and tostring(trace):find("interrupted") then error(trace, 0) end
  if not ok then return nil, trace end
  local nodes, picks, names = read_nodes(trace.graph), outputs_of(trace, reads)
  job.output_names = job.output_names or names
  return { nodes = nodes, picks = picks, reads = reads }
end

--- The outlines that several traces have, commonest first. Small sizes count for little.
---@param samples luagrad.export.Sample[]
---@return string[]
local function common_outlines(samples)
  local counts, keys = {}, {}
  for i, sample in ipairs(samples) do
    keys[#keys + 1] = not counts[sample.key] and sample.key or nil
    counts[sample.key] = (counts[sample.key] or -i / #samples / 16) + (sample.is_small and 0.1 or 1)
  end
  table.sort(keys, function(a, b) return counts[a] > counts[b] end)
  return { keys[1], keys[2] and counts[keys[2]] > counts[keys[1]] / 4 and keys[2] or nil }
end

--- The model from the traces that pass a test, which is then run at the sizes of the others.
---@param job luagrad.export.Job
---@param samples luagrad.export.Sample[]
---@param is_used fun(sample: luagrad.export.Sample): boolean
---@return table? message Nothing if other traces might do better
---@return string? problem
local function model_from(job, samples, is_used)
  local used, others, file = {}, {}, {}
  for _, sample in ipairs(samples) do
    table.insert(is_used(sample) and used or others, sample)
  end
  if not used[1] then return nil end
  local chosen = verify.choose(job.dims, others, samples[1])
  local ok, message = pcall(model.make, job, used, file)
  if not ok and file.is_unexplained then return nil, file.problem end
  if not ok then error(message, 0) end
  local problem = chosen[1]
    and verify.run(model.load(message), chosen, job, used[1], file.is_random)
  return not problem and message or nil, problem
end

---@class luagrad.onnx.Range
---@field [1] integer The dimension
---@field min? integer
---@field max? integer
---@field name? string

---@class luagrad.onnx.SaveOptions
---@field dynamic? (integer|luagrad.onnx.Range)[][] For each input, the dimensions that may vary
---@field input_names? string[]
---@field output_names? string[]

--- Writes a module or a function as an ONNX model, traced on the list `inputs`. Weights keep their
--- names. `dynamic` lists for each input the dimensions that may vary. What no one file can do at
--- all of those sizes is an error, which names the line.
--- ```lua
--- local model = lg.nn.Sequential({ lg.nn.Linear(4, 2), lg.nn.Tanh() }):eval()
--- lg.onnx.save("model.onnx", model, { lg.randn(8, 4) }, { dynamic = { { 1 } } })
--- ```
---@param path string
---@param f function|table
---@param inputs any[] Tensors, placeholders, or tables of them. Any other value is fixed
---@param options? luagrad.onnx.SaveOptions
function onnx.save(path, f, inputs, options)
  check.string(path, "path")
  options = check.options(options, OPTIONS)
  if modes.current().trace then fail("cannot write a file under compile or trace") end
  local job = job_of(check.callable(f, "f"), check.list(inputs, "inputs"), options)
  local samples = samples_of(job.dims, function(at, comparisons)
    local traced, problem = job:trace(at, comparisons)
    return traced and program_of(traced.nodes, traced.picks, name_weights(traced.reads)), problem
  end)
  job.output_names = chosen_names(f, options, "output_names", job.output_names)

  local first_problem
  for _, key in ipairs(common_outlines(samples)) do
    -- A number may follow one formula at all but the smallest sizes.
    for _, takes_small in ipairs({ true, false }) do
      local function is_used(sample)
        return sample.key == key and (takes_small or not sample.is_small)
      end
      local message, problem = model_from(job, samples, is_used)
      if message then return model.write(path, message) end
      first_problem = first_problem or problem
    end
  end
  fail("%s", first_problem)
end

return { save = define.caller("save", onnx.save) }
