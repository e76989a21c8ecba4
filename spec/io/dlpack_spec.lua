local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

ffi.cdef([[
  int pthread_create(uintptr_t *thread, void *attributes, void *start, void *argument);
  int pthread_join(uintptr_t thread, void **result);
  void *CreateThread(void *, size_t, void *start, void *argument, unsigned, unsigned *);
  unsigned WaitForSingleObject(void *thread, unsigned milliseconds);
]])

local function on_another_thread(f, argument)
  local start, thread, FOREVER = ffi.cast("void *", f), ffi.new("uintptr_t[1]"), 0xffffffff
  if ffi.os == "Windows" then
    return ffi.C.WaitForSingleObject(ffi.C.CreateThread(nil, 0, start, argument, 0, nil), FOREVER)
  end
  assert.equal(0, ffi.C.pthread_create(thread, nil, start, argument))
  ffi.C.pthread_join(thread[0], nil)
end

describe("DLPack", function()
  local function collect()
    for _ = 1, 4 do
      collectgarbage()
    end
  end

  it("describes a view as the standard does", function()
    local x = lg.range(1, 6):reshape(2, 3):to("int16")
    local managed = x:t()[{ { 2, 3 } }]:to_dlpack()
    local t = managed.dl_tensor
    assert.same({ 64, 48 }, { ffi.sizeof(managed[0]), ffi.sizeof(t) })
    assert.same({ 1, 0, 2 }, { t.device.device_type, t.device.device_id, t.ndim })
    assert.same({ 0, 16, 1 }, { t.dtype.code, t.dtype.bits, t.dtype.lanes })
    assert.is_true(t.shape[0] == 2 and t.shape[1] == 2 and t.strides[0] == 1 and t.strides[1] == 3)
    assert.is_true(ffi.cast("char *", t.data) + t.byte_offset == ffi.cast("char *", x:data() + 1))
    managed.deleter(managed)
  end)

  describe("a backward pass", function()
    local function ones(...) return lg.ones({ ... }, { device = helper.device }) end
    local function overwrite(managed)
      local t = managed.dl_tensor
      lg.from_pointer(t.data, { 1 }, { dtype = "float32", device = helper.device }):fill_(5)
    end
    local function product(a, b) return (a * b):sum() end

    for mode, f in pairs({
      eager = product,
      compiled = lg.compile(product),
      checkpoint = lg.checkpoint(product),
    }) do
      for _, order in ipairs({
        "save lend write",
        "lend save write",
        "save lend write return",
        "lend save write return",
        "lend borrow save write",
        "save lend return lend write",
        "lend write save",
        "lend write save return",
        "save lend return",
        "save lend",
      }) do
        it(("sees a write after the save alone: %s, %s"):format(order, mode), function()
          local w, x, managed, y = ones(3, 2), ones(3, 600)[{ {}, { 1, 2 } }], nil, nil
          w.requires_grad = true
          local is_ours = false
          for step in order:gmatch("%a+") do
            if step == "save" then y = f(w, x) end
            if step == "lend" then
              managed, is_ours = x:to_dlpack(), true
            end
            if step == "borrow" then
              x, is_ours = lg.from_dlpack(managed), false
            end
            if step == "write" then overwrite(managed) end
            if step == "return" then is_ours = managed.deleter(managed) end
          end
          if order:find("save.*write") then
            helper.raises(function() y:backward() end, "overwritten")
          else
            y:backward()
            assert.same(x:totable(), w.grad:totable())
          end
          if is_ours then managed.deleter(managed) end
        end)
      end
    end
  end)

  it("goes both ways with no copy", function()
    local arrays = support.python_arrays()
    arrays.bfloat16 = lg.eye(2, 3):to("bfloat16"):t()
    for _, x in pairs(arrays) do
      x = x:to(helper.device)
      local back = lg.from_dlpack(x:to_dlpack())
      x:fill_(1)
      assert.same(support.plain(x), support.plain(back))
      assert.equal(x.device, back.device)
    end
  end)

  it("holds the memory until the deleter runs, on any thread", function()
    collect()
    local before = helper.settled_bytes()
    local managed = lg.ones({ 1000 }, { device = helper.device }):to_dlpack()
    assert.equal(before + 4000, helper.settled_bytes())
    on_another_thread(managed.deleter, managed)
    assert.equal(before, helper.settled_bytes())
  end)

  it("calls a lender's deleter once, after the last view", function()
    local values, sizes, deleted = ffi.new("float[3]", 1, 2, 3), ffi.new("int64_t[1]", 2), 0
    local managed = ffi.new("lg_dlpack", { { values, { 1, 0 }, 1, { 2, 32, 4 }, sizes } })
    managed.dl_tensor.byte_offset, managed.deleter = 4, function() deleted = deleted + 1 end
    helper.raises(function() lg.from_dlpack(managed) end, "4 x 32 bits")
    managed.dl_tensor.dtype.lanes = 1
    local held = { lg.from_dlpack(managed)[2] }
    helper.raises(function() lg.from_dlpack(managed) end, "already been taken")
    collect()
    assert.same({ 3, 0 }, { held[1]:item(), deleted })
    held[1] = nil
    collect()
    assert.same({ 1, 3, 2 }, { deleted, values[2], tonumber(sizes[0]) })
  end)

  it("frees a tensor that was lent to luagrad itself", function()
    local before = helper.settled_bytes()
    lg.from_dlpack(lg.ones(1000):to_dlpack())
    collect()
    assert.equal(before, helper.settled_bytes())
  end)

  it("gives back large loans without being asked to collect", function()
    local value, size, stride =
      ffi.new("float[1]"), ffi.new("int64_t[1]", 2 ^ 24), ffi.new("int64_t[1]")
    local deleted = 0
    local deleter = ffi.cast("void (*)(lg_dlpack *)", function() deleted = deleted + 1 end)
    collectgarbage("stop")
    finally(function() collectgarbage("restart") end)
    for _ = 1, 8 do
      lg.from_dlpack(
        ffi.new(
          "lg_dlpack",
          { dl_tensor = { value, { 1, 0 }, 1, { 2, 32, 1 }, size, stride }, deleter = deleter }
        )
      )
    end
    assert.is_true(deleted > 0)
    collect()
  end)

  it("refuses what is not a pointer, and a tensor with no values", function()
    local versioned = ffi.new("uint32_t[20]", { 1, 1 })
    helper.raises(function() lg.from_dlpack(versioned + 0) end, "DLManagedTensorVersioned")
    for _, value in ipairs({ 1, "x", {}, io.stdout, lg.ones(1), ffi.new("void *") }) do
      helper.raises(function() lg.from_dlpack(value) end, "DLManagedTensor")
    end
    helper.raises(function() lg.vmap(lg.to_dlpack)(lg.ones(2, 2)) end, "to_dlpack")
  end)
end)
