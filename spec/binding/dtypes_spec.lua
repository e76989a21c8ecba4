-- What every row of kernels/dtypes.def must do, so that a new one is tested as soon as it is added.
local C = require("luagrad.internal.native")
local dtypes = require("luagrad.internal.dtypes")
local ffi = require("ffi")
local lg = require("luagrad")

local REAL = { bool = true, integer = true, float = true }

describe("the table of dtypes", function()
  it("keeps the numbers that luagrad.h promises", function()
    local promised = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    local code = 0
    for name in promised:gmatch("%S+") do
      assert.equal(code, dtypes.traits[name].code)
      code = code + 1
    end
    local enum = require("luagrad.internal.cdef"):match("enum lg_dtype (%b{})")
    for id in enum:gmatch("LG_([%u%d_]+)") do
      assert.equal(id:lower(), ffi.string(C.lg_dtype_name(C["LG_" .. id])))
    end
  end)

  it("promotes as PyTorch does", function()
    local names = { "bool", "uint8", "int8", "int16", "int32", "int64" }
    names[7], names[8], names[9], names[10] = "float16", "bfloat16", "float32", "float64"
    local neither = { ["uint8 int8"] = "int16", ["float16 bfloat16"] = "float32" }
    for i, low in ipairs(names) do
      for j = i, #names do
        local a, b = lg.ones(1, { dtype = low }), lg.ones(1, { dtype = names[j] })
        local expected = neither[low .. " " .. names[j]] or names[j]
        assert.same({ expected, expected }, { (a * b).dtype, (b * a).dtype })
      end
    end
  end)

  for _, traits in ipairs(dtypes.list) do
    local dtype = traits.name
    local function make(values) return lg.tensor(values, { dtype = dtype }) end

    -- spec/complex has the others.
    if REAL[traits.category] and dtype ~= "bool" then
      it("gives " .. dtype .. " its size and precision", function()
        assert.equal(traits.size, ffi.sizeof(traits.ffi))
        assert.is_true(traits.digits <= dtypes.traits[traits.compute].digits)
        local largest = lg.tensor(ffi.new("int64_t", 2) ^ traits.digits - 1, { dtype = "int64" })
        assert.is_true(largest:to(dtype):to("int64"):eq(largest):item())
        if traits.digits < 63 then
          assert.is_false((largest + 2):to(dtype):to("int64"):eq(largest + 2):item())
        end
      end)

      if traits.category == "float" then
        it("knows the largest finite " .. dtype, function()
          assert.equal(traits.largest, make({ traits.largest }):item())
          local next_up = traits.largest * (1 + 2 ^ (1 - traits.digits))
          assert.equal(math.huge, make({ next_up }):item())
        end)
      end

      it("runs each family of kernels on " .. dtype, function()
        local x, index = make({ { 3, 1 }, { 2, 4 } }), lg.tensor({ 2, 1 }, { dtype = "int64" })
        for expected, y in pairs({
          [{ { 9, 1 }, { 4, 16 } }] = x * x,
          [{ { 11, 7 }, { 14, 18 } }] = x:matmul(x),
          [{ { 2, 4 }, { 3, 1 } }] = x:index_select(1, index),
          [{ { 1, 3 }, { 2, 4 } }] = x:sort(2),
          [{ 3, 4 }] = x:max(2),
        }) do
          assert.same({ dtype, expected }, { y.dtype, y:totable() })
        end
        assert.same({ { 3, 4 }, { 2, 6 } }, x:cumsum(2):totable())
        for _, other in ipairs(dtypes.list) do
          if REAL[other.category] and other.name ~= "bool" then
            assert.same(x:totable(), x:to(other.name):totable())
          end
        end
      end)

      it("saves and lends " .. dtype .. " under each name that it has", function()
        local x = make({ 1, 2, 100 })
        local copies = { traits.dlpack and lg.from_dlpack(x:to_dlpack()) }
        for format, extension in pairs({ safetensors = ".safetensors", numpy = ".npy" }) do
          local base = os.tmpname()
          local saved, problem = pcall(lg.save, base .. extension, x)
          copies[#copies + 1] = saved and lg.load(base .. extension) or nil
          os.remove(base)
          os.remove(base .. extension)
          assert(saved or not traits[format] and problem:find("has no " .. dtype), problem)
        end
        for _, copy in ipairs(copies) do
          assert.same({ dtype, { 1, 2, 100 } }, { copy.dtype, copy:totable() })
        end
      end)
    end
  end
end)
