-- The arithmetic behind lg.data.transforms: random amounts, colours, and the mixing of samples.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")

local augment = {}

--- `count` numbers from [0, 1), by luagrad's generator.
---@param count integer
---@return number ...
function augment.uniform(count) return unpack(engine.rand({ count }, "float64"):totable()) end

---@param least number
---@param most number
---@param fraction number
---@return number
function augment.within(least, most, fraction) return least + (most - least) * fraction end

---@param range any
---@param name string
---@param least? number
---@param most? number
function augment.check_range(range, name, least, most)
  if #check.list(range, name) ~= 2 then
    fail("%s must be a list of the least and the most", name)
  end
  check.number(range[2], name, check.number(range[1], name, least or 0), most or 1e300)
end

--- `x * scale + shift` in one pass.
---@param x luagrad.Tensor
---@param scale luagrad.Operand
---@param shift luagrad.Operand
---@return luagrad.Tensor
function augment.affine(x, scale, shift)
  return engine.map3(engine.formula_parse("normalize", "x a b", "x * a + b"), x, scale, shift)
end

-- ---- Colours. Each takes a float32 picture and an amount, and does as torchvision does.

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function grey(x)
  if #x == 1 then return x end
  local luma = engine.formula_parse("luma", "r g b", "0.2989 * r + 0.587 * g + 0.114 * b")
  return engine.map3(luma, x[1], x[2], x[3])
end

---@param x luagrad.Tensor
---@param other luagrad.Operand
---@param share number
---@return luagrad.Tensor
local function blend(x, other, share)
  local formula = engine.formula_parse("blend", "x y s", "clamp(y + s * (x - y), 0, 255)")
  return engine.map3(formula, x, other, share)
end

-- The hue in sixths of a turn; then a channel from it, as in HSV's closed form.
local HUE = [[top = maximum(maximum(r, g), b); span = top - minimum(minimum(r, g), b);
  where(top == r, g - b, where(top == g, b - r + 2 * span, r - g + 4 * span))
  / maximum(span, 1e-9)]]
local CHANNEL = [[top = maximum(maximum(r, g), b); span = top - minimum(minimum(r, g), b);
  t = hue + turn; k = t - 6 * floor(t / 6); top - span * clamp(minimum(k, 4 - k), 0, 1)]]

local ADJUSTMENTS = { "brightness", "contrast", "saturation", "hue" }
local ADJUST = {
  brightness = function(x, factor) return blend(x, 0, factor) end,
  contrast = function(x, factor) return blend(x, grey(x):mean(), factor) end,
  saturation = function(x, factor) return blend(x, grey(x), factor) end,
  hue = function(x, turns)
    if #x == 1 then return x end
    local r, g, b = x[1], x[2], x[3]
    local hue = engine.map3(engine.formula_parse("hue", "r g b", HUE), r, g, b)
    local turn = lg.tensor({ 5, 3, 1 }, { device = x.device }):reshape(3, 1, 1) + 6 * turns
    local channel = engine.formula_parse("channel", "r g b hue turn", CHANNEL)
    return engine.map(channel, { r, g, b, hue, turn })
  end,
}

---@param options luagrad.JitterOptions
---@return fun(image: luagrad.Tensor): luagrad.Tensor
function augment.jitter(options)
  local kinds, steps = { brightness = true, contrast = true, saturation = true, hue = true }, {}
  options = check.options(check.table(options, "options"), kinds)
  for _, name in ipairs(ADJUSTMENTS) do
    local range, is_hue = options[name], name == "hue"
    if type(range) ~= "nil" and type(range) ~= "table" then
      local change = check.number(range, name, 0, is_hue and 0.5 or 1e300)
      range = change > 0
        and (is_hue and { -change, change } or { math.max(1 - change, 0), 1 + change })
    end
    if range then
      augment.check_range(range, name, is_hue and -0.5 or 0, is_hue and 0.5 or nil)
      steps[#steps + 1] = { name = name, least = range[1], most = range[2] }
    end
  end
  return function(image)
    if #image ~= 1 and #image ~= 3 then fail("needs 1 or 3 channels, not %d", #image) end
    local x, left = image:contiguous():to("float32"), { unpack(steps) }
    while left[1] do
      local which, amount = augment.uniform(2)
      local step = table.remove(left, math.floor(which * #left) + 1)
      x = ADJUST[step.name](x, augment.within(step.least, step.most, amount))
    end
    return (check.FLOATS[image.dtype] and x or x:round()):to(image.dtype)
  end
end

-- ---- Mixing

--- A draw from Beta(alpha, alpha), by the polar method of Devroye (1996).
---@param alpha number
---@return number
local function symmetric_beta(alpha)
  local u, v = augment.uniform(2)
  local cosine = math.cos(2 * math.pi * v)
  local radius = 1 / math.sqrt(1 + 1 / (((1 - u) ^ (-1 / alpha) - 1) * cosine ^ 2))
  return (1 + (cosine < 0 and -radius or radius)) / 2
end

--- `x` with a rectangle of `other`, and the share of `x` that is left: about `share`.
---@param x luagrad.Tensor
---@param other luagrad.Tensor
---@param share number
---@return luagrad.Tensor
---@return number
function augment.paste(x, other, share)
  if x.ndim ~= 4 then fail("needs batch x channels x height x width, not shape %s", x.shape) end
  local mixed, pasted = x:clone(), 1
  local window = mixed
  for dim = 3, 4 do
    local size = x:size(dim)
    local centre, half = math.floor(augment.uniform(1) * size), size * math.sqrt(1 - share) / 2
    local before = math.max(centre - math.floor(half), 0)
    local length = math.min(centre + math.floor(half), size) - before
    window, other = window:narrow(dim, before + 1, length), other:narrow(dim, before + 1, length)
    pasted = pasted * length / size
  end
  window:copy_(other)
  return mixed, 1 - pasted
end

---@param name string
---@param classes any
---@param options any
---@param alpha number The default
---@param mix fun(x: luagrad.Tensor, other: luagrad.Tensor, share: number): luagrad.Tensor, number
---@return fun(x: luagrad.Tensor, labels: luagrad.Tensor): luagrad.Tensor, luagrad.Tensor
function augment.mixer(name, classes, options, alpha, mix)
  check.whole(classes, "classes", 1)
  alpha = check.options(options, { alpha = check.amount }).alpha or alpha
  local op = define.op(name, function(x, labels)
    local shape = check.tensor(labels, "labels").shape
    local are_probabilities = check.FLOATS[labels.dtype] and #shape == 2 and shape[2] == classes
    if check.tensor(x, "x").ndim == 0 or #x ~= shape[1] or #shape > 1 and not are_probabilities then
      fail("needs a batch and a label for each sample, not shapes %s and %s", x.shape, shape)
    end
    local targets = are_probabilities and labels or labels:one_hot(classes):to("float32")
    local mixed, share = mix(x, x:roll(1, 1), alpha > 0 and symmetric_beta(alpha) or 1)
    return mixed, targets * share + targets:roll(1, 1) * (1 - share)
  end)
  return define.caller(name, function(x, labels, ...)
    x, labels = op(x, labels)
    return x, labels, ...
  end)
end

return augment
