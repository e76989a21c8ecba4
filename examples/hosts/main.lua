-- A LÖVE game. It starts with saved weights, and takes new ones from a thread. In this folder:
--   love .
local circle = require("circle")
local lg = require("luagrad")

local love = rawget(_G, "love")
local TRAINER = [[
  local lg = require("luagrad")
  lg.seed(2) -- Each thread has a generator of its own.
  love.thread.getChannel("weights"):push(lg.share(require("circle").train()))
]]
local predict, origin

function love.load()
  lg.set_threads(1) -- The other cores are the game's.
  -- Kernels must be real files, so those of a packed game lie beside it.
  local files = love.filesystem
  local is_packed = files.isFused() or files.getSource():find("%.love$")
  lg.use_kernels((is_packed and files.getSourceBaseDirectory() or files.getSource()) .. "/kernels")
  predict, origin = circle.predictor(lg.decode(files.newFileData("circle.safetensors"))), "file"
  love.thread.newThread(TRAINER):start()
end

function love.update()
  local ticket = love.thread.getChannel("weights"):pop()
  if ticket then
    predict, origin = circle.predictor(lg.receive(ticket)), "thread"
  end
end

function love.draw()
  local x, y = love.mouse.getPosition()
  local inside = lg.scope(predict, (x - 400) / 200, (y - 300) / 200)
  love.graphics.circle("line", 400, 300, 200)
  love.graphics.print(("Inside: %.2f, with weights from the %s"):format(inside, origin))
end
