-- Draws a small network's loss and its gradient:
--   luajit examples/draw_graph.lua | dot -Tsvg >graph.svg
local lg = require("luagrad")

local function loss(p, x, y) return (lg.linear(x, p.weight, p.bias):tanh() - y):square():mean() end

local parameters = { weight = lg.placeholder({ 4, 3 }), bias = lg.placeholder({ 4 }) }
local x, y = lg.placeholder({ 32, 3 }), lg.placeholder({ 32, 4 })

-- Nothing is computed. For the gradients alone, by every input: lg.trace(loss, ...):grad().
local graph = lg.trace(lg.value_and_grad(loss), parameters, x, y)
print(graph:dot())

local stats = graph:stats()
io.stderr:write(("%d nodes run as %d kernels\n"):format(stats.nodes, stats.kernels))
