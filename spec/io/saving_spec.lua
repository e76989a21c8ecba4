local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")
local nn = lg.nn

ffi.cdef("int kill(int process, int signal); int usleep(unsigned microseconds);")

describe("saving", function()
  local folder, path
  before_each(function()
    folder = support.folder()
    path = folder.root .. "run.safetensors"
  end)
  after_each(function() folder.remove() end)

  local function command(script)
    local prelude = ("lg, path = require 'luagrad', %q\n"):format(path)
    return arg[-1] .. " " .. folder.write("script.lua", prelude .. script)
  end

  it("leaves a whole checkpoint after each of 100 kills at random moments", function()
    local saver = command([[
      local weights = lg.zeros(2 ^ 16)
      io.stdout:setvbuf("no")
      for step = 1, math.huge do
        lg.save(path, { step = step, weights = weights:fill_(step) })
        if step == 1 then print("saved") end
      end
    ]])
    local interrupted = 0
    math.randomseed(1)
    for _ = 1, 100 do
      local pipe = assert(io.popen("echo $$; exec " .. saver))
      local process = tonumber(pipe:read())
      assert.equal("saved", pipe:read())
      ffi.C.usleep(math.random(5000))
      ffi.C.kill(process, 9)
      pipe:close()
      local saved = lg.load(path)
      assert.is_true(saved.weights:eq(saved.step):all():item())
      if folder.list():find("draft") then interrupted = interrupted + 1 end
    end
    assert.is_true(interrupted > 0)
    lg.save(path, {})
    assert.equal("run.safetensors\nscript.lua\n", folder.list())
  end)

  for _, name in ipairs({ "run.safetensors", "run.npz" }) do
    it("leaves the old " .. name .. " when the disk takes no more", function()
      path = folder.root .. name
      lg.save(path, { x = lg.ones(1) })
      local saver = command("print(select(2, pcall(lg.save, path, { x = lg.zeros(1e5) })))")
      local message = support.output("trap '' XFSZ; ulimit -f 64; " .. saver)
      assert.matches(name .. ":.* File too large", message)
      assert.equal(1, lg.load(path).x:item())
      assert.equal(name .. "\nscript.lua\n", folder.list())
    end)

    it("writes " .. name .. " with no copy in memory", function()
      path = folder.root .. name
      local peaks = support.output(command([[
        local function peak()
          print(io.open("/proc/self/status"):read("*a"):match("HWM:%s*(%d+)"))
        end
        local x = lg.ones(2 ^ 23)
        lg.save(path, { x = x[1] }); peak()
        lg.save(path, { x = x }); peak()
      ]]))
      local before, after = peaks:match("(%d+)\n(%d+)")
      assert.is_true(after - before < 8 * 1024)
    end)
  end

  it("follows links to a file that is yet to be made, but not round a loop", function()
    local script = "cd %s; mkdir far; ln -s far/a run.safetensors; ln -s b far/a; ln -s x.npy x.npy"
    os.execute(script:format(folder.root))
    lg.save(path, { step = 2 })
    assert.same({ step = 2 }, lg.decode(support.contents(folder.root .. "far/b")))
    helper.raises(function() lg.save(folder.root .. "x.npy", lg.ones(1)) end, "x.npy", "links")
  end)

  it("points from an optimizer to its state_dict", function()
    helper.raises(
      function() lg.save(path, lg.optim.Adam(nn.Linear(1, 1):parameters())) end,
      "state_dict()"
    )
  end)

  it("removes every draft that was left, in a folder of any size", function()
    for _, others in ipairs({ 0, 1200 }) do
      for i = 1, others do
        folder.write("other" .. i, "")
      end
      for _, ending in ipairs({ "2", "37", "1000", "s" }) do
        folder.write(".run.safetensors.draft" .. ending, "")
      end
      lg.save(path, {})
      assert.matches("drafts", folder.list())
      assert.is_nil(folder.list():find("draft%d"))
    end
  end)

  it("lets two writers of one file overlap", function()
    require("luagrad.io.replace")(path, function(sink)
      local bytes = lg.encode({ writer = 1 })
      sink(bytes:sub(1, 20))
      lg.save(path, { writer = 2 })
      assert.same({ writer = 2 }, lg.load(path))
      sink(bytes:sub(21))
    end)
    assert.same({ writer = 1 }, lg.load(path))
  end)

  it("keeps a link and the permissions, and replaces only ordinary files", function()
    local script = "cd %s; touch real; chmod 600 real; ln -s real run.safetensors; mkdir x.npy"
    os.execute(script:format(folder.root))
    lg.save(path, { step = 2 })
    assert.same({ step = 2 }, lg.decode(support.contents(folder.root .. "real")))
    assert.equal("600\n", support.output("stat -c %a " .. folder.root .. "real"))
    helper.raises(
      function() lg.save(folder.root .. "x.npy", lg.ones(1)) end,
      "not an ordinary file"
    )
    helper.raises(function() lg.load(folder.root .. "x.npy") end, "x.npy", "directory")
    helper.raises(function() lg.save(folder.root .. "no/x.npz", {}) end, "no/x.npz", "No such")
  end)

  for _, name in ipairs({ "AdamW", "SGD", "RMSprop" }) do
    for mode, wrap in pairs({ eager = function(f) return f end, compiled = lg.compile }) do
      it(("resumes %s training by %s bit for bit"):format(mode, name), function()
        lg.seed(1)
        local data = { lg.randn(20, 3):to(helper.device), lg.randn(20, 1):to(helper.device) }
        local function train(seed, stop, saved)
          lg.seed(seed)
          local model = nn.Sequential({
            nn.Linear(3, 8),
            nn.BatchNorm1d(8),
            nn.Dropout(0.3),
            nn.Linear(8, 1),
          }):to(helper.device)
          local options = { lr = 0.01, momentum = name ~= "AdamW" and 0.9 or nil }
          local optimizer = lg.optim[name](model:parameters(), options)
          local step = wrap(function(x, y)
            optimizer:zero_grad()
            lg.mse_loss(model(x), y):backward()
            optimizer:step()
          end)
          local done = saved and saved.done or 0
          if saved then
            model:load_state_dict(saved.model)
            optimizer:load_state_dict(saved.optimizer)
            lg.set_rng_state(saved.random)
          end
          while done < stop do
            local place =
              { size = 4, shuffle = true, seed = math.floor(done / 5), start = done % 5 + 1 }
            for x, y in lg.data.batches(data, place) do
              step(x, y)
              done = done + 1
              if done == stop then break end
            end
          end
          lg.save(path, {
            model = model:state_dict(),
            optimizer = optimizer:state_dict(),
            random = lg.get_rng_state(),
            done = done,
          })
          return support.contents(path)
        end
        local straight = train(2, 13)
        assert.not_equal(straight, train(2, 7))
        assert.equal(straight, train(3, 13, lg.load(path)))
      end)
    end
  end
end)
