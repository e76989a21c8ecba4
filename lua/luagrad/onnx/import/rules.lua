-- The rewrite rules that find our fused ops in the pieces that exporters write.
local FLOATS = require("luagrad.internal.check").FLOATS
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local rewrite = require("luagrad.onnx.import.rewrite")

local P, any, constant, either, named =
  rewrite.ops, rewrite.any, rewrite.constant, rewrite.either, rewrite.named
local x = any("x")

---@param name string
---@return any
local function weight(name)
  return any(name, function(value) return not value.varies end)
end

--- a * b * c, however it is bracketed.
---@param a any
---@param b any
---@param c any
---@return any
local function product(a, b, c) return either(a * b * c, a * c * b, a * (b * c)) end

-- ---- GELU

---@param gate any Between -1 and 1
---@param approximate string
---@return luagrad.onnx.Rule
local function gelu(gate, approximate)
  return {
    pattern = product(x, gate + 1, 0.5),
    op = op.new("Gelu", "x", function(_, input)
      -- A constant of shape {1} would give a single number a dimension.
      return input.ndim > 0 and input:gelu({ approximate = approximate }) or nil
    end),
  }
end

local cube = either(x ^ 3, x * x * x)
local root = math.sqrt(2 / math.pi)
local exact_gelu = gelu(P.Erf(either(x / math.sqrt(2), x * math.sqrt(0.5))), "none")
local tanh_gelu =
  gelu(P.Tanh(either((x + cube * 0.044715) * root, x * root * (x * 0.044715 * x + 1))), "tanh")

-- ---- Layer norm and RMS norm

--- The one axis that a ReduceMean keeps with size 1, if it is so.
---@param value luagrad.onnx.Value
---@return integer?
local function axis_of(value)
  local node = value.node --[[@as luagrad.onnx.Node]]
  local axes, given = node.attributes.axes, node.inputs[2]
  if node.attributes.keepdims == 0 then return nil end
  if given then return (rewrite.number(given)) end
  return axes and #axes == 1 and axes[1] or nil
end

---@param centred any
---@param name string The op that it stands for
---@return luagrad.onnx.Rule
local function norm(centred, name)
  local variance = named("variance", P.ReduceMean(either(centred ^ 2, centred * centred)))
  local deviation = P.Sqrt(variance + constant("epsilon", rewrite.number))
  local normal =
    either(centred / deviation, centred * either(P.Reciprocal(deviation), 1 / deviation))
  local scaled = normal * weight("scale")
  return {
    pattern = either(scaled + weight("bias"), scaled, normal),
    attributes = function(match)
      local axis, epsilon = axis_of(match.variance), rewrite.number(match.epsilon)
      if not axis or match.mean and axis_of(match.mean) ~= axis or epsilon < 0 then return nil end
      return { axis = axis, epsilon = epsilon }
    end,
    op = op.new(name, "x scale? bias?", function(a, input, ...)
      if
        input.ndim == 0
        or a.axis ~= -1 and a.axis ~= input.ndim - 1
        or not FLOATS[input.dtype]
      then
        return nil
      end
      return (op.by_name[name].convert(a, input, ...))
    end),
  }
end

local layer_norm = norm(named("centred", x - named("mean", P.ReduceMean(x))), "LayerNormalization")
local rms_norm = norm(x, "RMSNormalization")

-- ---- Attention

---@param p any
---@param name string
---@return any
local function scaled(p, name)
  return either(p * constant(name .. "_times"), p / constant(name .. "_over"), p)
end

local scores = scaled(P.MatMul(scaled(any("q"), "q"), scaled(any("k"), "k")), "scores")
-- A score that is added to a filling this low vanishes in it, so the two are the same.
local filling = constant("filling")
local hidden =
  either(P.Where(any("keep"), scores, filling), P.Where(any("hide"), filling, scores), scores)
local masked = either(hidden + any("bias") + any("mask"), hidden + any("mask"), hidden)
local softmax = named("softmax", P.Softmax(masked))
local weights =
  either(P.Where(P.IsNaN(softmax), 0, softmax), named("cast", P.Cast(softmax)), softmax)

--- The product of the factors on the scores, if each is one number.
---@param a table
---@return number?
local function scale_of(a)
  local scale = 1
  for _, name in ipairs({ "q", "k", "scores" }) do
    local times, over = a[name .. "_times"] or { 1 }, a[name .. "_over"] or { 1 }
    if #times ~= 1 or #over ~= 1 then return nil end
    scale = scale * times[1] / over[1]
  end
  return scale
end

--- Whether a mask broadcasts to the scores, and leaves their shape as it is.
---@param mask luagrad.Tensor
---@param q luagrad.Tensor
---@param k luagrad.Tensor Transposed
---@return boolean
local function fits_scores(mask, q, k)
  for back = 1, mask.ndim do
    local size = back <= q.ndim and (back == 1 and k or q):size(-back)
    if not size or mask:size(-back) ~= 1 and mask:size(-back) ~= size then return false end
  end
  return true
end

local attention = {
  pattern = P.MatMul(weights, any("v")),
  attributes = function(match)
    local node = match.softmax.node
    local axis = node.attributes.axis or node.attributes.opset < 13 and 1 or -1
    return { axis = axis, cast = match.cast and match.cast.node.attributes.to }
  end,
  op = op.new(
    "Attention",
    [[q k v bias? mask? keep? hide? filling:list? q_times:list? q_over:list? k_times:list?
      k_over:list? scores_times:list? scores_over:list?]],
    function(a, q, k, v, bias, mask, keep, hide)
      local scale, rank, choice = scale_of(a), q.ndim, keep or hide
      if not scale or rank < 3 or k.ndim ~= rank or v.ndim ~= rank then return nil end
      local cast = op.dtype(a, a.cast)
      if a.axis ~= -1 and a.axis ~= rank - 1 or cast and cast ~= q.dtype then return nil end
      if bias then mask = bias + mask end
      if choice then
        if #a.filling ~= 1 or a.filling[1] > -1e30 or q.dtype ~= "float32" then return nil end
        local added = lg.where(choice, keep and 0 or a.filling[1], keep and a.filling[1] or 0)
          :to(q.dtype)
        mask = mask and mask + added or added
      end
      if mask and not fits_scores(mask, q, k) then return nil end
      return lg.attention(q, k:transpose(-2, -1), v, { mask = mask, scale = scale })
    end
  ),
}

-- ---- A product and its bias

local linear = {
  pattern = P.MatMul(x, weight("w")) + weight("bias"),
  op = op.new("Linear", "x w bias", function(_, input, w, bias)
    local fits = w.ndim == 2 and bias.ndim == 1 and #bias == w:size(2) and FLOATS[w.dtype]
    return fits and lg.linear(input, w:t(), bias) or nil
  end),
}

local RULES = { attention, layer_norm, rms_norm, exact_gelu, tanh_gelu, linear }

---@param graph luagrad.onnx.Graph
return function(graph) rewrite.run(graph, RULES) end
