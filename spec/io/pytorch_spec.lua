-- make_pytorch.py wrote the two files.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("PyTorch's files", function()
  local folder = support.folder()
  teardown(folder.remove)

  for _, format in ipairs({ "zip", "legacy" }) do
    local path = support.FILES .. format .. ".pt"

    it("give their containers and tensors, in the format " .. format, function()
      local saved = lg.load(path, { device = helper.device })
      local wide = { -2 ^ 40, "18446744073709551616" }
      assert.same({ [0] = { 1.5, nil, true }, wide = wide, text = { "é", "\255" } }, saved.plain)
      assert.same({ "bfloat16", "{2}", { -1, 1 } }, support.plain(saved.model.bias))
      assert.same({ "bfloat16", "{2}", { -448, 2 ^ -9 } }, support.plain(saved.eight))
      assert.matches(helper.device, saved.parameter.device, 1, true)

      local grid, transposed, stepped, element, expanded, empty, again = unpack(saved.views)
      assert.is_true(rawequal(grid, again))
      grid:add_(10)
      assert.same({ { 10, 13 }, { 11, 14 }, { 12, 15 } }, transposed:totable())
      assert.same({ { 10, 12 }, { 13, 15 } }, stepped:totable())
      assert.same({ { 10, 11, 12 }, { 10, 11, 12 } }, expanded:totable())
      assert.same({ 14, "{0, 3}" }, { element:totable(), tostring(empty.shape) })
    end)

    it("load into a model, in the format " .. format, function()
      local model = lg.nn.Linear(3, 2):to(helper.device)
      model:load_state_dict(path, { prefix = "model." })
      helper.holds(model(lg.ones(3, { device = helper.device })), { 2, 13 })
    end)

    it("are refused when cut short, in the format " .. format, function()
      local whole = support.contents(path)
      for length = 40, #whole - 1, 23 do
        folder.refuses("cut.pth", whole:sub(1, length), "cut short")
      end
    end)
  end

  it("are refused if they ask for code, or lie", function()
    local legacy, zipped =
      support.contents(support.FILES .. "legacy.pt"), support.contents(support.FILES .. "zip.pt")
    local start = legacy:match("^.-%..-%..-u%.")
    local storage = "(X\7\0\0\0storagectorch\nFloatStorage\nX\1\0\0\0000N%sNtQ"
    local tensor = "ctorch._utils\n_rebuild_tensor_v2\n(" .. storage .. "K\1K\2\133K\2\133tR."
    for bytes, cause in pairs({
      [""] = "empty",
      ["\128\4}."] = "only as torch.save writes it",
      [start .. "cos\ngetcwd\n)R."] = '"os.getcwd", and luagrad runs no code',
      [start .. "U\9os.getcwd)R."] = 'it calls "os.getcwd"',
      [start .. tensor:format("K\3")] = "outside its storage",
      [start .. tensor:format("J\255\255\255\127") .. "]."] = 'storage "0" is missing',
      [start .. "}NNs."] = "as a key",
      [zipped:gsub("%z%z\160\64", "\0\0\160\65")] = "CRC",
      [zipped:gsub("data%.pkl", "date.pkl")] = "no data.pkl",
    }) do
      folder.refuses("bad.bin", bytes, cause)
    end
  end)
end)
