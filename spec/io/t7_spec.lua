local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("Torch7's files", function()
  local folder = support.folder()
  teardown(folder.remove)

  local function packed(ctype, values)
    local array = ffi.new(ctype .. "[?]", #values, values)
    return ffi.string(array, ffi.sizeof(array))
  end
  local function ints(...) return packed("int32_t", { ... }) end
  local function longs(values) return packed("int64_t", values) end
  local function counted(text) return ints(#text) .. text end
  local function text(value) return ints(2) .. counted(value) end
  local function number(value) return ints(1) .. packed("double", { value }) end
  local function entries(id, ...)
    local parts = { ... }
    return ints(3, id, #parts / 2) .. table.concat(parts)
  end
  local function object(id, class) return ints(4, id) .. counted("V 1") .. counted(class) end
  local function storage(id, class)
    return object(id, class or "torch.FloatStorage")
      .. longs({ 6 })
      .. packed("float", { 1, 2, 3, 4, 5, 6 })
  end
  local function tensor(id, sizes, strides, first, elements, class)
    local layout = ints(#sizes) .. longs(sizes) .. longs(strides) .. longs({ first })
    return object(id, class or "torch.FloatTensor") .. layout .. elements
  end
  local place = { device = helper.device }
  local function load(bytes) return lg.load(folder.write("a.t7", bytes), place) end

  it("give NaN for every NaN, whatever its bits", function()
    for _, high in ipairs({ -1, -163840, -393216, 2146959360 }) do
      local value = load(ints(1, 1, high))
      assert(type(value) == "number" and value ~= value)
    end
    assert.equal(-math.huge, load(number(-math.huge)))
  end)

  it("give tensors that share their storage as they did", function()
    local loaded = load(
      entries(
        1,
        text("whole"),
        tensor(2, { 2, 3 }, { 3, 1 }, 1, storage(3)),
        text("turned"),
        tensor(4, { 2, 2 }, { 1, 3 }, 2, ints(4, 3)),
        text("storage"),
        ints(4, 3),
        text("empty"),
        tensor(5, {}, {}, 1, ints(0))
      )
    )
    assert.same({ { 2, 5 }, { 3, 6 } }, loaded.turned:totable())
    assert.equal("{0}", tostring(loaded.empty.shape))
    loaded.whole[1][2] = 9
    assert.same({ 1, 9, 3, 4, 5, 6 }, loaded.storage:totable())
    local turned = loaded.turned
    loaded.whole, loaded.storage = nil, nil
    helper.settled_bytes()
    assert.same({ { 9, 5 }, { 3, 6 } }, turned:totable())
  end)

  it("give CUDA's tensors in their dtype", function()
    local x = load(tensor(1, { 2 }, { 1 }, 5, storage(2, "torch.CudaStorage"), "torch.CudaTensor"))
    assert.same({ "float32", "{2}", { 5, 6 } }, support.plain(x))
  end)

  it("give instances as tables, with their cycles, and functions as data", function()
    local code = string.dump(function() error("it ran") end)
    local loaded = load(
      object(1, "nn.Layer")
        .. entries(
          2,
          text("self"),
          ints(4, 1),
          number(1),
          ints(5, 1),
          text("hook"),
          ints(8, 3) .. counted(code) .. entries(4)
        )
    )
    assert.equal(loaded, loaded.self)
    loaded.self = nil
    local hook = { __typename = "function", bytecode = code, upvalues = {} }
    assert.same({ true, __typename = "nn.Layer", hook = hook }, loaded)
  end)

  it("are refused when damaged or lying", function()
    local deep = {}
    for i = 1, 1001 do
      deep[i] = ints(3, i, 1) .. number(1)
    end
    for bytes, cause in pairs({
      ["3\n1\n1\n"] = "ASCII",
      ["\128\2}q"] = "pickle",
      [table.concat(deep) .. ints(0)] = "1000 deep",
      [ints(3, 1, 2 ^ 30)] = "cut short",
      [ints(2, -1)] = "negative",
      [entries(1, ints(0), ints(0))] = "the key nil",
      [entries(1, ints(9), ints(0))] = "byte 13",
      [object(1, "torch.FloatStorage") .. longs({ 2 ^ 40 })] = "cut short",
      [object(1, "tds.Hash") .. longs({ 7 })] = "tds.Hash",
      [tensor(1, { 2, 3 }, { 3, 1 }, 2, storage(2))] = "outside its storage",
      [tensor(1, { 2 }, { -1 }, 1, storage(2))] = "outside its storage",
      [tensor(1, { 2 }, { 1 }, 0, storage(2))] = "outside its storage",
      [tensor(1, { 2 ^ 40, 2 ^ 40 }, { 0, 0 }, 1, storage(2))] = "overflow",
      [tensor(1, { 2 }, { 1 }, 1, storage(2), "torch.DoubleTensor")] = "no storage",
      [tensor(1, { 2 }, { 1 }, 1, text("x"))] = "no storage",
      [number(1) .. number(2)] = "12 bytes follow",
    }) do
      folder.refuses("bad.t7", bytes, cause)
    end
    helper.raises(function() lg.save(folder.root .. "a.t7", {}) end, "only read")
  end)
end)
