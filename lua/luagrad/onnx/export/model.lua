-- Makes the ModelProto from traces that have the same ops, and writes it.
local Builder = require("luagrad.onnx.export.builder")
local fail = require("luagrad.internal.errors").fail
local finally = require("luagrad.internal.finally")
local lg = require("luagrad.internal.api")
local lower = require("luagrad.onnx.export.lower")
local proto = require("luagrad.onnx.proto")
local raw = require("luagrad.io.raw")
local replace = require("luagrad.io.replace")
local sizes = require("luagrad.onnx.export.sizes")
local system = require("luagrad.internal.system")

local model = {}

local OPSET, IR_VERSION, EXTERNAL = 18, 8, 1
-- Runtimes map external data into memory if it starts on a page.
local PAGE = 4096

--- What the file is to be like.
---@class luagrad.export.Plan
---@field input_names string[]
---@field output_names string[]
---@field dims luagrad.export.Dim[]

--- Makes a run fail at sizes that the file was not made for. No runtime checks that dimensions of
--- one name are equal.
---@param b luagrad.export.Builder
---@param plan luagrad.export.Plan
---@param inputs luagrad.export.Value[]
---@return table<luagrad.export.Varying, string> names
---@return string? zero From the checks of ranges
local function guard_dims(b, plan, inputs)
  local names, first, zero = {}, {}, nil
  for _, dim in ipairs(plan.dims) do
    local input, size = plan.input_names[dim.slot], inputs[dim.slot].shape[dim.dim]
    local given, text = b:size_of(input, dim.dim), ("dimension %d of %s"):format(dim.dim, input)
    local function guard(test, bound, format, ...)
      local passed = b:check(b:node(test, { given, bound }), text .. format:format(...))
      zero = zero and b:node("Add", { zero, passed }) or passed
    end
    if dim.min > 1 then guard("Less", b:ints({ dim.min }), " must be at least %d", dim.min) end
    if dim.max < math.huge then
      guard("Greater", b:ints({ dim.max }), " must be at most %d", dim.max)
    end
    if first[size] then
      local faults = b:node("Not", { b:node("Equal", { given, b:ints({ size }) }) })
      b:check(faults, ("%s must equal %s"):format(text, first[size]))
    end
    first[size] = first[size] or text
    names[size] = dim.name or names[size] or ("%s_dim_%d"):format(input, dim.dim)
  end
  return names, zero
end

---@param plan luagrad.export.Plan
---@param samples luagrad.export.Sample[]
---@param file table Is filled in as a luagrad.export.File
---@return table # A ModelProto
function model.make(plan, samples, file)
  file.taken, file.count, file.weights = {}, 0, {}
  local b, programs, inputs, outputs = Builder.new(file), {}, {}, {}
  for i, sample in ipairs(samples) do
    programs[i] = sample.program
  end
  local program = sizes.unify(programs)
  for _, names in ipairs({ plan.input_names, plan.output_names }) do
    for _, name in ipairs(names) do
      if b:name(name) ~= name then fail("two inputs or outputs are both named %s", name) end
    end
  end
  for i, value in ipairs(program.inputs) do
    b:define(value, plan.input_names[i])
  end
  local dim_names, zero = guard_dims(b, plan, program.inputs)
  file.input_sizes = dim_names
  for i, value in ipairs(program.inputs) do
    inputs[i] = Builder.describe(plan.input_names[i], value, dim_names)
  end
  for i, name in ipairs(lower(b, program.ops, program.outputs)) do
    -- Some runtimes drop the nodes that no output depends on.
    if zero then
      local shape = b:node("Add", { b:node("Shape", { name }), zero })
      name = b:node("Reshape", { name, shape }, { allowzero = 1 })
    end
    b:output(name, plan.output_names[i])
    outputs[i] = Builder.describe(plan.output_names[i], program.outputs[i], dim_names)
  end
  local graph = b:finish(inputs, outputs)
  graph.initializer = {}
  for _, weight in ipairs(file.weights) do
    graph.initializer[#graph.initializer + 1] = graph.reads[weight.name] and weight or nil
  end
  return {
    ir_version = IR_VERSION,
    producer_name = "luagrad",
    producer_version = lg.version,
    opset_import = { { domain = "", version = OPSET } },
    graph = graph,
  }
end

--- Moves the weights out of a model, to a file beside it.
---@param path string
---@param weights table[]
local function write_external(path, weights)
  replace(path, function(sink)
    local offset = 0
    for _, weight in ipairs(weights) do
      local length = raw.length(weight.raw_data)
      raw.write(weight.raw_data, sink)
      sink(("\0"):rep(-length % PAGE))
      weight.raw_data, weight.data_location = nil, EXTERNAL
      weight.external_data = {
        { key = "location", value = path:match("[^/\\]*$") },
        { key = "offset", value = ("%.0f"):format(offset) },
        { key = "length", value = ("%.0f"):format(length) },
      }
      offset = offset + length + -length % PAGE
    end
  end)
end

---@param path string
---@param message table
function model.write(path, message)
  local size, write = proto.encode("ModelProto", message)
  if size > proto.MAX_BYTES then
    write_external(path .. ".data", message.graph.initializer)
    size, write = proto.encode("ModelProto", message)
  end
  if size > proto.MAX_BYTES then fail("the graph is over protobuf's limit of 2 GiB") end
  replace(path, write)
end

--- The model as a function, by way of lg.onnx.load. Its weights are not copied, but passed to it.
---@param message table
---@return function
function model.load(message)
  local graph, path =
    setmetatable({ initializer = {} }, { __index = message.graph }), system.temporary_name()
  local weights = {}
  graph.input = { unpack(message.graph.input) }
  for i, weight in ipairs(message.graph.initializer) do
    weights[i] = weight.raw_data:detach():to("cpu")
    table.insert(graph.input, i, Builder.describe(weight.name, weights[i]))
  end
  local loaded = finally(function() system.remove(path) end, function()
    model.write(path, setmetatable({ graph = graph }, { __index = message }))
    return lg.onnx.load(path)
  end)
  return function(...)
    local inputs = { unpack(weights) }
    for _, x in ipairs({ ... }) do
      inputs[#inputs + 1] = x
    end
    return loaded(unpack(inputs))
  end
end

return model
