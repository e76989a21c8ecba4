-- lg.nn: modules.

---@class luagrad
---@field nn luagrad.nn

---@class luagrad.nn
---@field init luagrad.nn.init
local nn = require("luagrad.nn.namespace")

require("luagrad.nn.containers")
require("luagrad.nn.dense")
require("luagrad.nn.activations")
require("luagrad.nn.convolution")
require("luagrad.nn.pooling")
require("luagrad.nn.norms")
require("luagrad.nn.cells")
require("luagrad.nn.recurrent")
require("luagrad.nn.attention")
require("luagrad.nn.transformer")
require("luagrad.nn.images")
require("luagrad.nn.outputs")
require("luagrad.nn.parametrize")
require("luagrad.nn.quantize")
nn.init = require("luagrad.nn.initialise")

return nn
