-- The examples, run as a user would, on data small enough to take a moment.
local lg = require("luagrad")
local run = require("spec.examples")

describe("the example", function()
  local folder = assert(io.popen("mktemp -d")):read("*l")
  teardown(function() os.execute("rm -r " .. folder) end)

  local function write(name, bytes)
    local file = assert(io.open(folder .. "/" .. name, "wb"))
    file:write(bytes)
    file:close()
  end

  -- A picture's class is the row that is lit. One test label is wrong, unlike any in training.
  for part, count in pairs({ train = 128, t10k = 20 }) do
    local pictures, labels, length = {}, {}, "\0\0\0" .. string.char(count)
    for i = 1, count do
      local class = i % 10
      pictures[i] = ("\0"):rep(56 * class) .. ("\255"):rep(56) .. ("\0"):rep(728 - 56 * class)
      labels[i] = string.char(part == "t10k" and i == 1 and 0 or class)
    end
    write(
      part .. "-images-idx3-ubyte",
      "\0\0\8\3" .. length .. ("\0\0\0\28"):rep(2) .. table.concat(pictures)
    )
    write(part .. "-labels-idx1-ubyte", "\0\0\8\1" .. length .. table.concat(labels))
  end
  write("text", ("aébacéca"):rep(200))

  it("fashion_mnist learns", function()
    local output = run("fashion_mnist.lua --epochs 20 --data %s", folder)
    assert.matches("epoch 20  test accuracy 95.00%%", output)
  end)

  it("image_folder tells two pictures apart, and keeps the best weights", function()
    for class, name in pairs({ one = "rgba.png", other = "grey.jpg" }) do
      os.execute(("mkdir -p %s/pictures/%s"):format(folder, class))
      for i = 1, 5 do
        os.execute(("cp spec/io/files/%s %s/pictures/%s/%d%s"):format(name, folder, class, i, name))
      end
    end
    run("image_folder.lua --data %s/pictures --out %s/out --epochs 8 --size 8", folder, folder)
    assert.equal(1, lg.data.read_csv(folder .. "/out/log.csv").val_accuracy[8]:item())
    assert.same({ 2, 512 }, lg.load(folder .. "/out/best.safetensors")["10.weight"].shape)
  end)

  -- Pixels that ignore the code cost 56 * 10 * H(0.1) = 182 nats, and the class alone 2.3.
  it("fashion_vae learns to use its code", function()
    local output = run("fashion_vae.lua --epochs 130 --data %s", folder)
    assert.is_true(tonumber(output:match("epoch 130  test loss (%S+)") or 999) < 120, output)
  end)

  it("fashion_cnn lowers its loss on a schedule, logs both, and learns", function()
    local output = run("fashion_cnn.lua --epochs 12 --data %s --log %s/log.csv", folder, folder)
    local log = lg.data.read_csv(folder .. "/log.csv")
    local loss, rate = log.loss:totable(), log.lr:totable()
    assert.same(lg.range(1, 12):totable(), log.step:totable())
    assert.is_true(loss[12] < loss[1] / 10, output)
    assert.is_true(rate[12] < rate[3] / 10, output)
    assert.matches("epoch 12  test accuracy 95.00%%", output)
  end)

  it("ctc_strips learns to read strips", function()
    local output = run("ctc_strips.lua --steps 60 --data %s", folder)
    assert.is_true(tonumber(output:match("(%S+)%% of 64 test strips") or 0) > 40, output)
  end)

  for _, model in ipairs({ "lstm", "transformer", "recurrence" }) do
    -- The text repeats, but one character does not tell the next.
    it("characters trains the " .. model .. " past a bigram model, and samples from it", function()
      local command = "characters/train.lua --steps 40 --sample 40 --model %s --text %s/text"
      local output = run(command, model, folder)
      local loss, bigram, sample = output:match("held%-out loss (%S+), bigram (%S+)\n(.*)\n$")
      assert.is_true(loss and tonumber(loss) < 0.2, output)
      -- Of eight characters, three are followed by one of three, and four by one of two.
      assert.near((3 * math.log(3) + 4 * math.log(2)) / 8, tonumber(bigram), 0.01)
      assert.matches("^" .. ("[abc]"):rep(40) .. "$", (sample:gsub("é", "a")))
      assert.matches("aébacéca", sample)
    end)

    it("characters gives the " .. model .. " the past, and hides the future", function()
      local Model = dofile("examples/characters/" .. model .. ".lua")
      lg.seed(1)
      local predict = Model({ characters = 3, width = 8, layers = 1, heads = 2, length = 4 })
      local scores = predict(lg.tensor({ { 1, 2, 1, 3 }, { 1, 2, 2, 3 } }, { dtype = "int64" }))
      local differs = (scores[1] - scores[2]):abs():max(2):gt(1e-6)
      assert.same({ false, false, true, true }, differs:totable())
    end)
  end

  -- A policy that has learnt nothing keeps the pole up for about 22 frames.
  it("cartpole learns to keep the pole up", function()
    local output = run("cartpole.lua --episodes 200")
    assert.is_true(tonumber(output:match(".*stood for (%d+)") or 0) > 60, output)
  end)

  it("explains its flags, and names one that is wrong", function()
    assert.matches("^usage: [^\n]*\n$", run("fashion_mnist.lua --help"))
    for command, problem in pairs({
      ["cartpole.lua --episode 1"] = "there is no flag --episode",
      ["cartpole.lua --seed"] = "--seed needs a value",
      ["cartpole.lua --episodes 0.5"] = "--episodes needs a whole number",
      ["gpt2/generate.lua --model . --temperature hot"] = "--temperature needs a number, not hot",
      ["resnet.lua --model ."] = "--image is needed",
    }) do
      assert.equal(problem, run(command):match("^(.*)\nusage: .*\nstatus 2\n$"))
    end
  end)
end)
