-- luajit onnx_cases.lua FOLDER [compiled] [cuda]: the Lua half of onnx_cases.py.
local json = require("cjson")
local lg = require("luagrad")

local folder, flags = arg[1] .. "/", table.concat(arg, " ", 2)
local device = flags:find("cuda") and "cuda" or "cpu"
local inputs, outputs, results = lg.load(folder .. "inputs.safetensors"), {}, {}

local function value_of(described)
  if described.key then return inputs[described.key]:to(described.dtype):to(device) end
  local list = described.list and {}
  for i, item in ipairs(described.list or {}) do
    list[i] = value_of(item)
  end
  return list
end

local count = 0
local function describe(value)
  if type(value) == "nil" then return {} end
  if lg.is_tensor(value) then
    count = count + 1
    outputs[tostring(count)] =
      value:to(value.dtype == "bfloat16" and "float32" or value.dtype):to("cpu"):clone()
    return { key = tostring(count), dtype = value.dtype }
  end
  local list = {}
  for i = 1, value.n or #value do
    list[i] = describe(value[i])
  end
  return { list = list }
end

local function pack(...) return { n = select("#", ...), ... } end

for i, given in ipairs(lg.data.read_json(folder .. "inputs.json")) do
  local ok, result = pcall(function()
    local model = lg.onnx.load(folder .. (i - 1) .. ".onnx"):to(device)
    model = flags:find("compiled") and lg.compile(model) or model
    return describe(pack(model(unpack(value_of(given), 1, #given.list))))
  end)
  results[i] = ok and result or { error = result }
end

lg.save(folder .. "outputs.safetensors", outputs)
local file = assert(io.open(folder .. "outputs.json", "w"))
file:write(json.encode(results))
file:close()
