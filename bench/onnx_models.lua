-- Our side of onnx_models.py. For each count that it reads, it prints the seconds of as many calls.
local lg = require("luagrad")
local now = require("luagrad.internal.clock")

local model, given, inputs = lg.onnx.load(arg[1]), lg.load(arg[2] .. "/inputs.safetensors"), {}
for i, name in ipairs(model.input_names) do
  inputs[i] = given[name]
end
local infer = lg.compile(function(...) return lg.no_grad(model, ...) end)
for _ = 1, 3 do
  infer(unpack(inputs))
end

for count in io.lines() do
  local seconds = {}
  for i = 1, tonumber(count) do
    local started = now()
    infer(unpack(inputs))
    seconds[i] = now() - started
  end
  print(table.concat(seconds, " "))
  io.stdout:flush()
end
