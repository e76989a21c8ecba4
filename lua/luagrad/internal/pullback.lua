-- What grad, vjp and jacobian share: one recorded call of a function, to be differentiated by its
-- first argument alone.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local pass = require("luagrad.internal.pass")
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

local pullback = {}

--- A bare number stands for a float64 tensor; anything else is left as it is.
---@param value any
---@return luagrad.Tree
function pullback.tree_of(value)
  return type(value) == "number" and lg.tensor(value, { dtype = "float64" }) or value
end

--- Adds the keys of the buffers and frozen parameters of each module in `node` to `found`.
---@param node any
---@param found table<any, boolean> It also has the tables that were walked
---@return table<any, boolean> found
local function untrained(node, found)
  if type(node) ~= "table" or found[node] then return found end
  found[node] = true
  if members.is_module(node) then
    for _, member in ipairs((members.find(node))) do
      local x = member.value
      if members.is_buffer(member) or handle.frozen[x] and not x.requires_grad then
        found[handle.key(x)] = true
      end
    end
  else
    for _, value in pairs(node) do
      untrained(value, found)
    end
  end
  return found
end

--- The tensors to differentiate by: those of floats, but for what a module does not train.
---@param argument luagrad.Tree
---@return luagrad.Tensor[]
function pullback.inputs_of(argument)
  local leaves, inputs, has_floats = tree.leaves(argument), {}, false
  local left_out = untrained(argument, {})
  for _, x in ipairs(leaves) do
    has_floats = has_floats or check.INEXACT[x.dtype]
    if check.INEXACT[x.dtype] and not left_out[handle.key(x)] then inputs[#inputs + 1] = x end
  end
  if not has_floats then
    fail("the first argument must be a number, or hold a floating-point tensor")
  end
  if #inputs == 0 then fail("the first argument holds only buffers and frozen parameters") end
  return inputs
end

--- A copy of a tree with each of `new` in place of that of `old`, and `other(x)`, or else `x`
--- itself, in place of any other tensor `x`.
---@param root luagrad.Tree
---@param old luagrad.Tensor[]
---@param new luagrad.Tensor[]
---@param other? fun(x: luagrad.Tensor): luagrad.Tensor
---@return luagrad.Tree
function pullback.replace(root, old, new, other)
  local by_key = {}
  for i, x in ipairs(old) do
    by_key[handle.key(x)] = new[i]
  end
  return tree.map(root, function(x) return by_key[handle.key(x)] or other and other(x) or x end)
end

---@class luagrad.Recording
---@field argument luagrad.Tree What the function was given
---@field variables luagrad.Tensor[] The leaves that it is differentiated by
---@field output luagrad.Tree The first result
---@field results table All of them, with their number as `n`
---@field recording boolean Whether the caller was recording
local Recording = {}
Recording.__index = Recording

---@param self luagrad.Recording
---@param f function
---@param argument luagrad.Tree
---@param ... any
local function record(self, f, argument, ...)
  local inputs = pullback.inputs_of(argument)
  for i, x in ipairs(inputs) do
    self.variables[i] = engine.variable(x)
  end
  self.argument = pullback.replace(argument, inputs, self.variables)
  self.results = tree.pack(f(self.argument, ...))
  self.output = pullback.tree_of(self.results[1])
end

---@param f function
---@param argument any
---@param ... any
---@return luagrad.Recording
function pullback.record(f, argument, ...)
  local self = setmetatable({ variables = {}, recording = engine.is_recording() }, Recording)
  modes.recording(record, self, f, pullback.tree_of(argument), ...)
  return self
end

--- Lets the recording outlive the scope that it was made in.
function Recording:keep()
  local function own(x) return scope.keep(handle.copy(x)) end
  self.argument, self.output = tree.map(self.argument, own), tree.map(self.output, own)
  for i, variable in ipairs(self.variables) do
    self.variables[i] = own(variable)
  end
end

--- Whether someone outside may yet differentiate `x`.
---@param x luagrad.Tensor
---@return boolean
function Recording:matters_outside(x)
  return self.recording and x.requires_grad and engine.depends_beyond(x, self.variables[1])
end

--- A result as the caller should see it: with its history only if that reaches outside.
---@param result luagrad.Tree
---@return luagrad.Tree
function Recording:export(result)
  return tree.map(
    result,
    function(x)
      return x.requires_grad and not self:matters_outside(x) and engine.without_graph(x) or x
    end
  )
end

--- The results after the first, exported.
---@return any ...
function Recording:further_results()
  local further = self:export({ unpack(self.results, 2, self.results.n) })
  return unpack(further, 1, self.results.n - 1)
end

--- The gradients, as a tree like the argument.
---@param outputs luagrad.Tensor[]
---@param seeds luagrad.Operand[]
---@param retain_graph boolean
---@return luagrad.Tree
function Recording:pull(outputs, seeds, retain_graph)
  local used, used_seeds, outside = {}, {}, false
  for i, output in ipairs(outputs) do
    if output.requires_grad then
      local seed = seeds[i] --[[@as luagrad.Tensor]]
      used[#used + 1], used_seeds[#used + 1] = output, seed
      outside = outside or self:matters_outside(output) or lg.is_tensor(seed) and seed.requires_grad
    end
  end
  local create_graph = outside and engine.is_recording()
  local gradients = #used > 0
    and pass.run(used, used_seeds, self.variables, create_graph, retain_graph or create_graph)
  return pullback.replace(self.argument, self.variables, gradients or {}, lg.zeros_like)
end

return pullback
