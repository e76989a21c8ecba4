-- lg.data.transforms: prepares pictures for a network, and varies them at random.
local Dataset = require("luagrad.data.dataset")
local augment = require("luagrad.data.augment")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local hints = require("luagrad.internal.hints")
local lg = require("luagrad.internal.api")
local scope = require("luagrad.internal.scope")

--- It changes its first argument, and passes the others on, so it can be given a whole sample.
---@alias luagrad.Transform fun(image: luagrad.Tensor, ...): luagrad.Tensor, ...

--- Each makes a function of one picture: channels x height x width, from 0 to 255, in uint8 or
--- float32, as `read_image` gives it. Give it to a data set's `map`.
---@class luagrad.data.transforms
local transforms = {}

local FILTERS = { "nearest", "bilinear", "bicubic" }
local FILTER_CODES = { nearest = 0, bilinear = 1, bicubic = 2 }
local MAX_PIXELS = 2 ^ 28
local CROP_ATTEMPTS = 10
local uniform, within = augment.uniform, augment.within

---@param name string
---@param apply fun(image: luagrad.Tensor): luagrad.Tensor
---@param is_pure boolean
---@return luagrad.Transform
local function publish(name, apply, is_pure)
  local f = define.caller(name, function(image, ...) return apply(image), ... end)
  Dataset._pure[f] = is_pure
  return f
end

---@param name string
---@param apply fun(image: luagrad.Tensor, height: integer, width: integer): luagrad.Tensor
---@return luagrad.Transform
local function transform(name, apply)
  local op = define.op(name, function(image)
    local shape = check.tensor(image, "the picture").shape
    local has_channels_last = #shape == 3 and shape[1] >= 16 and shape[3] == 3
    if #shape ~= 3 or image:numel() == 0 or has_channels_last then
      fail("needs one picture, as channels x height x width, not shape %s", shape)
    end
    return apply(image, shape[2], shape[3])
  end)
  return publish(name, op, true)
end

--- One number for both sides, or two.
---@param size any
---@return integer height
---@return integer width
local function sides(size)
  if type(size) ~= "table" then size = { size, size } end
  if #check.list(size, "size") ~= 2 then fail("size must be a number, or { height, width }") end
  return check.whole(size[1], "size", 1, MAX_PIXELS), check.whole(size[2], "size", 1, MAX_PIXELS)
end

---@param image luagrad.Tensor
---@param height integer
---@param width integer
---@param filter? string
---@return luagrad.Tensor
local function resize(image, height, width, filter)
  if height * width > MAX_PIXELS then
    fail("%d x %d is over the limit of %d pixels", width, height, MAX_PIXELS)
  end
  if image.requires_grad then fail("has no derivative; use lg.interpolate") end
  -- The kernel takes four channels at once.
  local groups = #image > 4 and image:split(4) or { image }
  for i, group in ipairs(groups) do
    local code = FILTER_CODES[filter or "bilinear"]
    groups[i] = engine.resize_image(group:permute({ 2, 3, 1 }), height, width, code)
  end
  return groups[2] and lg.cat(groups) or groups[1]
end

--- What lies beyond the picture is black. `top` and `left` count the pixels before the window.
---@param image luagrad.Tensor
---@param top integer
---@param left integer
---@param height integer
---@param width integer
---@return luagrad.Tensor
local function crop(image, top, left, height, width)
  local _, rows, columns = unpack(image.shape)
  local y, x = math.max(top, 0), math.max(left, 0)
  local h, w = math.min(top + height, rows) - y, math.min(left + width, columns) - x
  if h == height and w == width then return image:narrow(2, y + 1, h):narrow(3, x + 1, w) end
  local window = lg.zeros({ #image, height, width }, { dtype = image.dtype, device = image.device })
  if h > 0 and w > 0 then crop(window, y - top, x - left, h, w):copy_(crop(image, y, x, h, w)) end
  return window
end

--- Resizes to `{ height, width }`, or so that the shorter side is `size`. It antialiases as Pillow
--- does, and runs on the CPU.
--- ```lua
--- print(lg.data.transforms.resize(8, { filter = "bicubic" })(lg.zeros(3, 20, 30)).shape)
--- ```
---@param size integer|integer[]
---@param options? { filter?: "nearest"|"bilinear"|"bicubic" } Bilinear unless given
---@return luagrad.Transform
function transforms.resize(size, options)
  local filter, is_exact =
    check.options(options, { filter = FILTERS }).filter, type(size) == "table"
  local height, width = sides(size)
  return transform("resize", function(image, rows, columns)
    if is_exact then return resize(image, height, width, filter) end
    local short = math.min(rows, columns)
    return resize(
      image,
      math.floor(height * rows / short),
      math.floor(width * columns / short),
      filter
    )
  end)
end

--- Cuts out the middle. A picture that is too small gets a black border.
--- ```lua
--- print(lg.data.transforms.center_crop({ 8, 6 })(lg.zeros(3, 20, 30)).shape)
--- ```
---@param size integer|integer[]
---@return luagrad.Transform
function transforms.center_crop(size)
  local height, width = sides(size)
  -- As torchvision: a cut rounds its halves to even, and a border rounds them down.
  local function margin(spare)
    return spare < 0 and math.ceil(spare / 2) or math.floor(spare / 2) + (spare % 4 == 3 and 1 or 0)
  end
  return transform(
    "center_crop",
    function(image, rows, columns)
      return crop(image, margin(rows - height), margin(columns - width), height, width)
    end
  )
end

--- Cuts out a window at a random place, after adding a black border of `padding` pixels. A picture
--- that is still too small lies at a random place in the window.
--- ```lua
--- print(lg.data.transforms.random_crop(32, { padding = 4 })(lg.zeros(3, 32, 32)).shape)
--- ```
---@param size integer|integer[]
---@param options? { padding?: integer }
---@return luagrad.Transform
function transforms.random_crop(size, options)
  local height, width = sides(size)
  local padding = check.options(options, { padding = true }).padding or 0
  check.whole(padding, "padding", 0, MAX_PIXELS)
  local function offset(spare, draw)
    spare = spare + 2 * padding
    return math.min(spare, 0) + math.floor(draw * (math.abs(spare) + 1)) - padding
  end
  return transform("random_crop", function(image, rows, columns)
    local y, x = uniform(2)
    return crop(image, offset(rows - height, y), offset(columns - width, x), height, width)
  end)
end

---@class luagrad.ResizedCropOptions
---@field scale? number[] The least and the most of the area to take: { 0.08, 1 } unless given
---@field ratio? number[] The least and the most width over height: { 3 / 4, 4 / 3 } unless given
---@field filter? "nearest"|"bilinear"|"bicubic"

local RESIZED_CROP = { scale = augment.check_range, ratio = augment.check_range, filter = FILTERS }

--- Cuts out a window of random size, shape and place, and resizes it (Szegedy et al., 2015).
--- ```lua
--- local crop = lg.data.transforms.random_resized_crop(8, { scale = { 0.5, 1 } })
--- print(crop(lg.zeros(3, 20, 30)).shape)
--- ```
---@param size integer|integer[]
---@param options? luagrad.ResizedCropOptions
---@return luagrad.Transform
function transforms.random_resized_crop(size, options)
  local height, width = sides(size)
  options = check.options(options, RESIZED_CROP)
  local least, most = unpack(options.scale or { 0.08, 1 })
  local narrowest, widest = unpack(options.ratio or { 3 / 4, 4 / 3 })
  local filter = options.filter
  if narrowest == 0 or most == 0 then fail("a window cannot have a scale or a ratio of 0") end
  local function round(x) return math.floor(x + 0.5) end
  local function window(rows, columns)
    for _ = 1, CROP_ATTEMPTS do
      local a, r, y, x = uniform(4)
      local area, ratio =
        rows * columns * within(least, most, a), narrowest * (widest / narrowest) ^ r
      local h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
      if h > 0 and h <= rows and w > 0 and w <= columns then
        return math.floor(y * (rows - h + 1)), math.floor(x * (columns - w + 1)), h, w
      end
    end
    local h = math.max(math.min(rows, round(columns / narrowest)), 1)
    local w = math.max(math.min(columns, round(rows * widest)), 1)
    return math.floor((rows - h) / 2), math.floor((columns - w) / 2), h, w
  end
  return transform(
    "random_resized_crop",
    function(image, rows, columns)
      return resize(crop(image, window(rows, columns)), height, width, filter)
    end
  )
end

--- Mirrors left and right, or with `vertical` top and bottom, with the probability `p`: 0.5 unless
--- given.
--- ```lua
--- print(lg.data.transforms.random_flip({ p = 1 })(lg.range(1, 3):reshape(1, 1, 3)))
--- ```
---@param options? { p?: number, vertical?: boolean }
---@return luagrad.Transform
function transforms.random_flip(options)
  options = check.options(options, { p = check.fraction, vertical = check.boolean })
  local p, dim = options.p or 0.5, options.vertical and 2 or 3
  return transform(
    "random_flip",
    function(image) return uniform(1) < p and dims.reverse(image, dim) or image end
  )
end

--- Each is a largest change, or the least and the most as a list.
---@class luagrad.JitterOptions
---@field brightness? number|number[] 0.4 scales by 0.6 to 1.4
---@field contrast? number|number[] The same
---@field saturation? number|number[] The same
---@field hue? number|number[] In turns of the colour wheel, up to 0.5

--- Changes the colours of a grey or RGB picture by random amounts, in a random order.
--- ```lua
--- local jitter = lg.data.transforms.color_jitter({ brightness = 0.4, hue = 0.1 })
--- print(jitter(lg.rand(3, 1, 2) * 255))
--- ```
---@param options luagrad.JitterOptions
---@return luagrad.Transform
function transforms.color_jitter(options)
  local jitter = augment.jitter(options)
  return transform("color_jitter", jitter)
end

--- Gives `(image / 255 - mean) / std` in float32, so it comes last. `mean` and `std` are numbers,
--- or lists with one for each channel. It also takes a batch of pictures, on any device.
--- ```lua
--- local normalize = lg.data.transforms.normalize({ 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 })
--- print(normalize(lg.zeros(3, 1, 2)))
--- ```
---@param mean? number|number[] 0 unless given
---@param std? number|number[] 1 unless given
---@return luagrad.Transform
function transforms.normalize(mean, std)
  local function column(values, name, default)
    if type(values) ~= "table" then values = { type(values) == "nil" and default or values } end
    return lg.tensor(check.list(values, name, check.number), { dtype = "float64" })
      :reshape(-1, 1, 1)
  end
  local means, deviations = column(mean, "mean", 0), column(std, "std", 1)
  if not deviations:gt(0):all():item() then fail("std must be above 0") end
  if means:abs():gt(2):any():item() then
    fail("mean and std are for values from 0 to 1, not 255")
  end
  local shift = scope.keep((-means / deviations):to("float32"))
  local scale = scope.keep((1 / (255 * deviations)):to("float32"))
  local op = define.op("normalize", function(image)
    if check.tensor(image, "the picture").ndim < 3 or #shift > 1 and image:size(-3) ~= #shift then
      fail("needs %d channels x height x width, not shape %s", #shift, image.shape)
    end
    return augment.affine(image, scale:to(image.device), shift:to(image.device))
  end)
  return publish("normalize", op, true)
end

--- Applies transforms in turn. Each may be any function from a picture to a picture.
--- ```lua
--- local T = lg.data.transforms
--- print(T.compose({ T.resize(8), T.center_crop(8), T.normalize() })(lg.zeros(3, 20, 30)).shape)
--- ```
---@param steps (fun(image: luagrad.Tensor): luagrad.Tensor)[]
---@return luagrad.Transform
function transforms.compose(steps)
  steps = { unpack(check.list(steps, "the transforms", check.callable)) }
  local is_pure = true
  for _, step in ipairs(steps) do
    is_pure = is_pure and Dataset._pure[step] == true
  end
  local function apply(image)
    for _, step in ipairs(steps) do
      image = step(image)
    end
    return image
  end
  return publish("compose", apply, is_pure)
end

--- Makes a function of a *batch* and its labels, for the `transform` of `lg.data.batches`. It
--- blends each sample with its neighbour, and gives the labels as probabilities, which
--- `cross_entropy` takes (Zhang et al., 2018). The share is drawn from Beta(alpha, alpha), and
--- `alpha` is 0.2 unless given.
--- ```lua
--- local mixup = lg.data.transforms.mixup(3, { alpha = 1 })
--- print(mixup(lg.randn(2, 4), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param classes integer
---@param options? { alpha?: number }
---@return fun(x: luagrad.Tensor, labels: luagrad.Tensor): luagrad.Tensor, luagrad.Tensor
function transforms.mixup(classes, options)
  return augment.mixer(
    "mixup",
    classes,
    options,
    0.2,
    function(x, other, share) return x * share + other * (1 - share), share end
  )
end

--- As `mixup`, but it pastes a rectangle from the neighbour (Yun et al., 2019). `alpha` is 1 unless
--- given.
--- ```lua
--- local cutmix = lg.data.transforms.cutmix(3)
--- print(cutmix(lg.randn(2, 1, 4, 4), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param classes integer
---@param options? { alpha?: number }
---@return fun(x: luagrad.Tensor, labels: luagrad.Tensor): luagrad.Tensor, luagrad.Tensor
function transforms.cutmix(classes, options)
  return augment.mixer("cutmix", classes, options, 1, augment.paste)
end

return setmetatable(define.submodule(transforms), { __index = hints.on_missing("transforms") })
