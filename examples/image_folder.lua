-- Trains a classifier on --data, which has a folder of pictures for each class. With --model, the
-- files of timm/resnet18.a1_in1k, it fine-tunes that. Run it again to resume, or under mpirun.
local USAGE = "usage: image_folder.lua --data DIR --out DIR [--epochs N] [--seed N] [--model DIR]"
local lg = require("luagrad")
local nn, train, T = lg.nn, lg.train, lg.data.transforms
local function beside(name) return dofile((arg[0]:gsub("[^/\\]*$", name, 1))) end
local flags = beside("flags.lua")(USAGE .. " [--size N]", { epochs = 10, seed = 1 })

lg.seed(flags.seed)
local pictures, size = lg.data.image_folder(flags.data), flags.size or flags.model and 224 or 48
assert(#pictures.classes > 1, "--data needs a folder for each of two or more classes")
print(
  ("%d pictures of %s; %d other files skipped"):format(
    pictures.count,
    table.concat(pictures.classes, ", "),
    #pictures.skipped
  )
)
local seen, held_out = lg.data.split(pictures, { 0.8, 0.2 }, { stratify = true, seed = flags.seed })
local normalize = T.normalize({ 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 })
local crop = T.random_resized_crop(size, { scale = { 0.7, 1 } })
held_out = held_out:map(T.compose({ T.resize(size), T.center_crop(size), normalize }))

local head = nn.Linear(512, #pictures.classes)
local model
if flags.model then
  model = beside("resnet18.lua")(flags.model)
  model.fc = head
else
  local halving = { stride = 2, padding = 1 }
  -- stylua: ignore
  model = nn.Sequential({
    nn.Conv2d(3, 32, 3, halving), nn.GroupNorm(4, 32), nn.ReLU(),
    nn.Conv2d(32, 64, 3, halving), nn.GroupNorm(4, 64), nn.ReLU(),
    nn.Conv2d(64, 128, 3, halving), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), head,
  })
end

-- stylua: ignore
train.fit({
  model = model:to(lg.distributed.local_device()), optimizer = lg.optim.AdamW(model:parameters()),
  loss = lg.cross_entropy, metrics = { accuracy = lg.accuracy },
  data = seen:map(T.compose({ crop, T.random_flip(), normalize })), loader = { workers = 2 },
  epochs = flags.epochs, out = flags.out, settings = { classes = pictures.classes, size = size },
  extensions = {
    train.schedule(lg.optim.schedule.one_cycle(flags.model and 1e-3 or 5e-3)), train.stop_at_nan(),
    train.validate(held_out, { confusion = true }), train.keep_best("val_accuracy"),
  },
})
