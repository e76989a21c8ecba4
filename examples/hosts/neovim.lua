-- A Neovim plugin. :Inside X Y asks the model, and :Train trains it on a thread. In this folder:
--   nvim -c 'luafile neovim.lua'
local vim = rawget(_G, "vim")
local uv, folder = vim.uv or vim.loop, vim.fn.getcwd()
local predict

-- luagrad loads at the first command, so the editor starts no later.
---@param get_weights fun(lg: luagrad): table
local function use(get_weights)
  local lg = require("luagrad")
  lg.set_threads(1)
  lg.use_kernels(folder .. "/kernels")
  predict = require("circle").predictor(get_weights(lg))
end

-- This runs in another Lua state, which has none of this one's variables.
---@param path string
---@param cpath string
---@param kernels string
---@return string ticket
local function train(path, cpath, kernels)
  package.path, package.cpath = path, cpath
  local lg = require("luagrad")
  lg.use_kernels(kernels)
  lg.seed(2)
  return lg.share(require("circle").train())
end

local trainer = uv.new_work(
  train,
  vim.schedule_wrap(function(ticket)
    use(function(lg) return lg.receive(ticket) end)
    vim.notify("Trained")
  end)
)

vim.api.nvim_create_user_command(
  "Train",
  function() trainer:queue(package.path, package.cpath, folder .. "/kernels") end,
  {}
)

vim.api.nvim_create_user_command("Inside", function(command)
  if not predict then use(function(lg) return lg.load(folder .. "/circle.safetensors") end) end
  local x, y = tonumber(command.fargs[1]), tonumber(command.fargs[2])
  vim.notify(("Inside: %.2f"):format(predict(assert(x, "no X"), assert(y, "no Y"))))
end, { nargs = "+" })
