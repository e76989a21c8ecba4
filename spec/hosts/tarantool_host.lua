local process = require("spec.robust.support.process")
local support = require("spec.hosts.support")

local function run(folder, script)
  process.write(folder .. "/session.lua", script .. " os.exit(0)")
  local output = support.run("tarantool", folder, "usr/bin/tarantool", "session.lua")
  return (output:gsub("[^\n]* C> [^\n]*\n", "")) -- Its greeting.
end

describe("Tarantool", function()
  it("runs the example from shipped kernels, and finds the model after a restart", function()
    support.with_examples(function(folder)
      assert.equal("Trained\nInside: 1 0\n", run(folder, 'dofile("tarantool.lua")'))
      assert.equal("Inside: 1 0\n", run(folder, 'dofile("tarantool.lua")'))
    end)
  end)

  it("keeps each fiber's mode to itself, through waits and cancelling", function()
    local script = [[
      local fiber, lg = require("fiber"), require("luagrad")
      local w = lg.ones({ 2, 2 }, { requires_grad = true })
      local function observe()
        local y = w:matmul(w)
        print(y.dtype .. " " .. tostring(y.requires_grad))
      end
      local function wait_then_observe() fiber.yield() observe() end
      fiber.create(lg.no_grad, wait_then_observe)
      fiber.create(lg.autocast, "bfloat16", wait_then_observe)
      local sleeper = fiber.create(lg.no_grad, fiber.sleep, 100)
      observe()
      lg.no_grad(fiber.sleep, 0.01)
      sleeper:cancel()
      fiber.sleep(0.01)
      fiber.create(observe)]]
    process.with_folder(
      function(folder)
        assert.equal(
          "float32 true\nfloat32 false\nbfloat16 true\nfloat32 true\n",
          run(folder, script)
        )
      end
    )
  end)

  it("says what its LuaJIT lacks for lg.share, each time", function()
    local script =
      'for _ = 1, 2 do print(select(2, pcall(function() require("luagrad").share(1) end))) end'
    process.with_folder(
      function(folder)
        assert.matches(
          "^[^\n]*need string.buffer[^\n]*\n[^\n]*need string.buffer[^\n]*\n$",
          run(folder, script)
        )
      end
    )
  end)

  it("has room on a fiber's stack for the large kernels", function()
    local script = [[
      local lg = require("luagrad")
      require("fiber").create(function()
        local x = lg.randn({ 2, 32, 40, 40 }, { requires_grad = true })
        local y = lg.nn.Conv2d(32, 32, 3)(x):reshape(2, 32, -1):transpose(2, 3)
        lg.nn.LSTM(32, 32)(lg.attention(y, y, y)):sort(2):sum():backward()
        print(x.grad:isfinite():all():item())
      end)]]
    process.with_folder(function(folder) assert.equal("true\n", run(folder, script)) end)
  end)
end)
