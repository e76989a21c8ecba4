-- Trains a variational autoencoder (Kingma and Welling, 2014) on pictures of clothes, and draws
-- some that it imagines.
local USAGE = "usage: fashion_vae.lua [--device cpu|cuda] [--data DIR] [--epochs N]"
local lg = require("luagrad")
local nn, D = lg.nn, lg.distributions

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags =
  read_flags(USAGE, { device = "cpu", data = "/usr/share/datasets/fashion-mnist", epochs = 5 })

local PIXELS, HIDDEN, LATENT = 784, 400, 20

---@param name string
---@return luagrad.Tensor
local function read(name)
  local path = flags.data .. "/" .. name
  return lg.data.read_idx(lg.open(path) and path or path .. ".gz"):flatten(2):to(flags.device)
end

local images, test_images = read("train-images-idx3-ubyte"), read("t10k-images-idx3-ubyte")

lg.seed(1)
local encoder =
  nn.Sequential({ nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT) })
local decoder = nn.Sequential({ nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PIXELS) })
local both = nn.Sequential({ encoder, decoder }):to(flags.device)
local optimizer = lg.optim.Adam(both:parameters(), { lr = 1e-3 })
local prior = D.Normal(lg.zeros(LATENT, { device = flags.device }), 1)

--- The negative evidence lower bound (ELBO), in nats a picture.
---@param bytes luagrad.Tensor
---@return luagrad.Tensor
local function loss_of(bytes)
  -- A pixel is lit with the chance that its brightness gives.
  local pixels = D.Bernoulli(bytes / 255):sample()
  local mean, log_scale = unpack(encoder(pixels):chunk(2, 2))
  local posterior = D.Normal(mean, log_scale:exp())
  local likelihood = D.Bernoulli({ logits = decoder(posterior:rsample()) })
  return (D.kl_divergence(posterior, prior):sum(2) - likelihood:log_prob(pixels):sum(2)):mean()
end

local train_step = lg.compile(function(bytes)
  optimizer:zero_grad()
  local loss = loss_of(bytes)
  loss:backward()
  optimizer:step()
  return loss
end)

for epoch = 1, flags.epochs do
  local batches = lg.data.batches(images, { size = 128, shuffle = true })
  local bar = lg.progress(batches.count, { label = "epoch " .. epoch })
  for bytes in batches do
    bar:update({ loss = train_step(bytes) })
  end
  print(("epoch %d  test loss %.1f"):format(epoch, lg.no_grad(loss_of, test_images):item()))
end

-- Three pictures side by side, with two rows of pixels to a line of text.
local SHADES = " .:-=+*#%@"
local imagined = lg.no_grad(decoder, prior:sample(3)):sigmoid():reshape(3, 14, 2, 28):mean(3)
for _, row in ipairs(imagined:transpose(1, 2):flatten(2):totable()) do
  for i, brightness in ipairs(row) do
    local shade = math.floor(brightness * (#SHADES - 1) + 1.5)
    row[i] = SHADES:sub(shade, shade)
  end
  print(table.concat(row))
end
