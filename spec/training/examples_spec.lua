-- The examples, run as a user would, on data small enough to take a moment.
local function run(command)
  local output = assert(io.popen(("%s examples/%s 2>&1"):format(arg[-1], command))):read("*a")
  return output
end

describe("the example", function()
  local folder = assert(io.popen("mktemp -d")):read("*l")
  teardown(function() os.execute("rm -r " .. folder) end)

  local function write(name, bytes)
    local file = assert(io.open(folder .. "/" .. name, "wb"))
    file:write(bytes)
    file:close()
  end

  -- A picture's class is the row that is lit.
  for part, count in pairs({ train = 128, t10k = 20 }) do
    local pictures, labels, length = {}, {}, "\0\0\0" .. string.char(count)
    for i = 1, count do
      local class = i % 10
      pictures[i] = ("\0"):rep(56 * class) .. ("\255"):rep(56) .. ("\0"):rep(728 - 56 * class)
      labels[i] = string.char(class)
    end
    write(
      part .. "-images-idx3-ubyte",
      "\0\0\8\3" .. length .. ("\0\0\0\28"):rep(2) .. table.concat(pictures)
    )
    write(part .. "-labels-idx1-ubyte", "\0\0\8\1" .. length .. table.concat(labels))
  end
  write("text", ("aébacéca"):rep(200))

  it("fashion_mnist learns", function()
    assert.matches(
      "epoch 20  test accuracy 100.00%%",
      run("fashion_mnist.lua --epochs 20 --data " .. folder)
    )
    assert.matches("usage", run("fashion_mnist.lua --help"))
  end)

  it("fashion_cnn lowers its loss, and logs it", function()
    local output =
      run(("fashion_cnn.lua --epochs 4 --data %s --log %s/log.csv"):format(folder, folder))
    assert.matches("epoch 4  test accuracy", output)
    local log = assert(io.open(folder .. "/log.csv")):read("*a")
    local first, last = log:match("^loss,lr,step\n([%d.]+),.*\n([%d.]+),[^,]+,4\n$")
    assert.is_true(tonumber(last) < tonumber(first) / 2, log)
  end)

  for _, model in ipairs({ "lstm", "transformer", "recurrence" }) do
    it("characters trains the " .. model .. " and samples from it", function()
      local output = run(
        ("characters/train.lua --steps 4 --sample 10 --model %s --text %s/text"):format(
          model,
          folder
        )
      )
      local loss, sample = output:match("held%-out loss ([%d.]+), bigram [%d.]+\n(.*)\n$")
      assert.is_true(loss and tonumber(loss) < math.log(4), output)
      assert.matches("^" .. ("[abc]"):rep(10) .. "$", (sample:gsub("é", "a")))
    end)
  end

  it("cartpole improves", function()
    local output = run("cartpole.lua --episodes 100")
    local early, late = output:match("stood for (%d+).*stood for (%d+)")
    assert.is_true(late and tonumber(late) > tonumber(early), output)
  end)
end)
