-- A model's weights: in shards, in float8, tied, and loaded in little memory.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

local nn = lg.nn

describe("weights", function()
  local folder = support.folder()
  teardown(folder.remove)

  it("load from shards, by their index or their folder", function()
    lg.save(folder.root .. "1.safetensors", { weight = lg.ones(2, 3), bias = lg.zeros(2) })
    lg.save(folder.root .. "2.safetensors", { bias = lg.tensor({ 1, 2 }) })
    local text = '{"weight_map": {"weight": "1.safetensors", "bias": "2.safetensors"}}'
    helper.holds(lg.load(folder.write("model.safetensors.index.json", text)).bias, { 1, 2 })
    local model = nn.Linear(3, 2)
    model:load_state_dict(folder.root)
    helper.holds(model(lg.ones(3)), { 4, 5 })
    folder.refuses("bad.json", text:gsub('"bias"', '"scale"'), '2.safetensors lacks "scale"')
    folder.refuses("bad.json", text:gsub("1", "../1"), "not a file of weights beside it")
    folder.refuses("bad.json", text:gsub("1.safetensors", "bad.json"), "not a file of weights")
    folder.refuses("bad.json", "{}", "no weight_map")
    local lost = folder.write("lost.json", (text:gsub("2", "3")))
    helper.raises(function() lg.load(lost) end, "3.safetensors", "No such file")
  end)

  it("widen from float8", function()
    local nan = 0 / 0
    for code, values in pairs({
      F8_E4M3 = { 2 ^ -9, 384, nan, 0, -448 },
      F8_E5M2 = { 2 ^ -16, math.huge, nan, 0, nan },
      F8_E4M3FNUZ = { 2 ^ -10, 192, 240, nan, -224 },
      F8_E8M0 = { 2 ^ -126, 1 / 8, 1, 2, 2 ^ 127 },
    }) do
      local header = ('{"x":{"dtype":"%s","shape":[5],"data_offsets":[0,5]}}'):format(code)
      local length = ffi.string(ffi.new("int64_t[1]", #header), 8)
      helper.holds(lg.decode(length .. header .. "\1\124\127\128\254").x, values, 0)
    end
  end)

  it("that are tied keep both names in a file, and come back as one tensor", function()
    local x = lg.randn(3)
    local bytes = lg.encode({ embedding = x, head = x })
    local saved = lg.decode(bytes)
    assert.is_true(rawequal(saved.embedding, saved.head))
    -- As another tool sees it.
    local plain = lg.decode((bytes:gsub("luagrad%.", "another.")))
    assert.is_true(lg.equal(plain.head, x) and lg.equal(plain.embedding, x))
    local edited = lg.decode(bytes:gsub("checksums", "discarded"):sub(1, -5) .. "\0\0\0\0")
    assert.same({ x[3]:item(), 0 }, { edited.embedding[3]:item(), edited.head[3]:item() })
    local nested = lg.decode(lg.encode({ model = { a = x, b = x }, list = { x, x } }))
    assert.is_true(rawequal(nested.model.b, nested.list[2]))
  end)

  it("load in the model's memory and one tensor more", function()
    local path, layers = folder.root .. "large.safetensors", {}
    for i = 1, 4 do
      layers[i] = nn.Linear(1024, 1024, { bias = false })
    end
    local model = nn.Sequential(layers)
    for _, dtypes in ipairs({ { "bfloat16", "float32" }, { "float32", "float16" } }) do
      local state = model:to(dtypes[1]):state_dict()
      lg.save(path, state)
      model:to(dtypes[2])
      for _, from in ipairs({ path, state }) do
        lg.no_grad(lg.fill_, layers[4].weight, 0)
        lg.empty_cache()
        lg.reset_peak_memory()
        local before = lg.memory().peak
        model:load_state_dict(from)
        local tensor = from == path and 2 ^ 20 * (dtypes[1] == "float32" and 4 or 2) or 0
        assert.is_true(lg.memory().peak - before <= tensor + 2 ^ 19)
        assert.is_true(lg.equal(layers[4].weight, state["3.weight"]:to(dtypes[2])))
      end
    end
  end)

  it("leave the model unchanged if the last of a file is damaged, or does not fit", function()
    local model = nn.Linear(300, 300):to("float16")
    local before = model:state_dict()
    local state = { bias = lg.ones(300), weight = lg.ones(300, 300) }
    local function refuses(bytes, cause)
      local path = folder.write("bad.safetensors", bytes)
      helper.raises(function() model:load_state_dict(path) end, cause)
      assert.is_true(lg.equal(before.bias, model.bias) and lg.equal(before.weight, model.weight))
    end
    refuses(lg.encode(state):sub(1, -2) .. "\0", "does not match its checksum")
    state.weight[{ 300, 300 }] = 1e6
    refuses(lg.encode(state), "weight has values that do not fit float16")
    refuses(lg.encode(lg.ones(1)), "must be a table, not a tensor")
  end)
end)
