-- luagrad's side of loading.py. For each line that it reads, it prints the seconds of one pass.
local C = require "luagrad.internal.native"
local lg = require "luagrad"
local T = lg.data.transforms

local folder, size, workers = arg[1], tonumber(arg[2]), tonumber(arg[3])
local normalize = T.normalize({ 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 })
local jitter = T.color_jitter({ brightness = 0.4, contrast = 0.4, saturation = 0.4, hue = 0.1 })
local RECIPES = {
  train = { T.random_resized_crop(224), T.random_flip(), normalize },
  jitter = { T.random_resized_crop(224), T.random_flip(), jitter, normalize },
  evaluate = { T.resize(256), T.center_crop(224), normalize },
}

for recipe in io.lines() do
  local pictures = lg.data.image_folder(folder):map(T.compose(RECIPES[recipe]))
  local start, count, total = C.lg_now(), 0, 0
  for x in lg.data.batches(pictures, { size = size, shuffle = true, workers = workers }) do
    count, total = count + #x, total + x[{ {}, {}, 1 }]:sum():item()
  end
  print(C.lg_now() - start, count, total)
  io.stdout:flush()
end
