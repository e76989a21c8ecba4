local process = require("spec.robust.support.process")
local support = require("spec.hosts.support")

-- There is no screen, so what a frame would print on it goes to standard output.
local HEADLESS = [[
function love.conf(t)
  t.window = false
  for name in ("audio graphics joystick mouse window"):gmatch("%a+") do t.modules[name] = false end
end
love.mouse = { getPosition = function() return 420, 300 end }
function love.draw_once()
  love.graphics = { circle = function() end, print = function(text) love.shown = text end }
  love.draw()
  love.graphics = nil
  return love.shown
end
]]
local PLAY = [[
function love.run()
  love.load()
  print(love.draw_once())
  return function()
    love.timer.sleep(0.01)
    love.event.pump()
    for name, _, problem in love.event.poll() do assert(name ~= "threaderror", problem) end
    love.update()
    if love.draw_once():find("thread") then return print(love.shown) or 0 end
  end
end
]]

local function play(folder, arguments)
  local program =
    process.run(("cd %s && ls usr/bin/love*"):format(process.quote(support.root("love"))))
  return support.run("love", folder, program:match("%S+"), arguments, "SDL_VIDEODRIVER=dummy")
end

describe("LÖVE", function()
  it("plays the example, loose and packed, with weights from a file and from a thread", function()
    support.with_examples(function(folder)
      process.write(folder .. "/conf.lua", HEADLESS)
      process.write(folder .. "/main.lua", process.read(folder .. "/main.lua") .. PLAY)
      local expected =
        "Inside: 1, with weights from the file\nInside: 1, with weights from the thread\n"
      assert.equal(expected, play(folder, "."))
      local pack = "cd %s && zip --quiet --move game.love *.lua *.safetensors"
      process.run(pack:format(process.quote(folder)))
      assert.equal(expected, play(folder, "game.love"))
      assert.equal(expected, play(folder, "--fused game.love"))
    end)
  end)

  it("gives Data objects to the readers, and keeps a tensor of a thread that has ended", function()
    process.with_folder(function(folder)
      process.run("cp spec/io/files/grey.jpg " .. process.quote(folder))
      process.write(folder .. "/conf.lua", HEADLESS)
      process.write(
        folder .. "/main.lua",
        [=[
        local lg = require("luagrad")
        local read = lg.data.read_image
        local jpeg = read("grey.jpg")
        assert(lg.equal(jpeg, read(love.filesystem.newFileData("grey.jpg"))))
        assert(lg.equal(jpeg, read(love.filesystem.read("grey.jpg"))))

        local pixels = love.image.newImageData(3, 2)
        pixels:setPixel(2, 1, 1, 0, 0, 1)
        local image = read(pixels:encode("png"))
        assert(image[{ 1, 2, 3 }]:item() == 255 and image:sum():item() == 510)
        local options = { dtype = "uint8", owner = pixels }
        local view = lg.from_pointer(pixels:getFFIPointer(), { 2, 3, 4 }, options)
        assert(lg.equal(image, view:permute({ 3, 1, 2 })))

        local data = love.data.newByteData("padding" .. lg.encode({ 4 }))
        assert(lg.decode(love.data.newDataView(data, 7, data:getSize() - 7))[1] == 4)
        print(select(2, pcall(lg.decode, love.filesystem.newFileData("grey.jpg"))))
        data:release()
        assert(not pcall(lg.decode, data))
        assert(not pcall(lg.decode, love.thread.newChannel()))

        local thread = love.thread.newThread([[
          local lg = require("luagrad")
          love.thread.getChannel("c"):push(lg.share(lg.range(1, 1000)))
        ]])
        thread:start()
        thread:wait()
        print(lg.receive(love.thread.getChannel("c"):pop()):sum():item())
        love.event.quit()]=]
      )
      assert.matches("^[^\n]*decode: grey.jpg: [^\n]*\n500500\n$", play(folder, "."))
    end)
  end)
end)
