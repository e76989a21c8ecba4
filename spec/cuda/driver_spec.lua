-- How the back end lives with the driver, and with the other users of CUDA in its process.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local on_standin = support.standin_describer(describe, pending)

ffi.cdef([[
int cuCtxSetCurrent(void *context);
int cuCtxGetCurrent(void **context);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamQuery(void *stream);
int cuStreamSynchronize(void *stream);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemsetD8Async(void *address, unsigned char value, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *host, void *address, size_t bytes, void *stream);
]])

local driver, LEGACY = support.standin, ffi.cast("void *", 1)
local CUDA = { device = "cuda" }

local function made_by(call, ...)
  local result = ffi.new("void *[1]")
  assert(call(result, ...) == 0)
  return result[0]
end

on_standin("a host program #once", function()
  after_each(function() driver.cuCtxSetCurrent(nil) end)

  it("keeps its current context, or its lack of one", function()
    for _, context in ipairs({ made_by(driver.cuDevicePrimaryCtxRetain, 1), ffi.new("void *") }) do
      driver.cuCtxSetCurrent(context)
      helper.holds(lg.ones({ 600, 600 }, CUDA)[1]:sum(), 600)
      lg.empty_cache("cuda")
      assert.is_true(made_by(driver.cuCtxGetCurrent) == context)
    end
  end)

  it("hears of a crashed kernel as that, from whichever call comes next", function()
    support.on_card("h100", function()
      local x = lg.ones({ 2, 2 }, { device = "cuda" })
      local _ = x + x
      lg.reset_peak_memory("cuda")
      support.standin.standin_sticky_error = 700
      for _, f in ipairs({
        function() return lg.ones({ 5000 }, { device = "cuda" }) end,
        function() return x:matmul(x) end,
        function() return x:add_(1) end,
        function() return x:totable() end,
      }) do
        helper.raises(f, "CUDA error 700", "cannot use cuda again")
      end
    end)
  end)
end)

on_standin("memory shared by DLPack #once", function()
  require("luagrad.io.native")
  local SHAPE, stream = ffi.new("int64_t[1]", 4), nil
  before_each(function()
    lg.cuda.synchronize()
    driver.cuCtxSetCurrent(made_by(driver.cuDevicePrimaryCtxRetain, 0))
    stream = made_by(driver.cuStreamCreate, 1)
  end)
  after_each(function() driver.cuCtxSetCurrent(nil) end)

  local function read_on(on, address)
    local byte = ffi.new("uint8_t[1]")
    assert(driver.cuMemcpyDtoHAsync_v2(byte, address, 1, on) == 0)
    assert(driver.cuStreamSynchronize(on) == 0)
    return byte[0]
  end

  -- Another library's tensor of 4 bytes, which its own stream has yet to fill with 7s.
  local function foreign()
    local address = made_by(driver.cuMemAlloc_v2, 4)
    driver.cuMemsetD8Async(address, 7, 4, stream)
    return ffi.new("lg_dlpack", { { address, { 2, 0 }, 1, { 1, 8, 1 }, SHAPE } })
  end

  it(
    "waits for its owner's stream when it is taken",
    function() helper.holds(lg.from_dlpack(foreign()), { 7, 7, 7, 7 }) end
  )

  it("takes turns with the default stream while it is shared", function()
    local managed = foreign()
    local ours = lg.zeros({ 4 }, { device = "cuda", dtype = "uint8" })
    local lent = ours:to_dlpack()
    for x, tensor in pairs({ [lg.from_dlpack(managed)] = managed, [ours] = lent }) do
      driver.cuMemsetD8Async(tensor.dl_tensor.data, 2, 4, LEGACY)
      helper.holds(x, { 2, 2, 2, 2 })
      x:add_(1)
      assert.equal(3, read_on(LEGACY, tensor.dl_tensor.data))
    end
    lent.deleter(lent)
  end)

  it("goes back to its owner only after our kernels", function()
    local managed, seen = foreign(), nil
    managed.deleter = function() seen = read_on(stream, managed.dl_tensor.data) end
    lg.from_dlpack(managed):fill_(9)
    for _ = 1, 4 do
      collectgarbage()
    end
    assert.equal(9, seen)
  end)

  it("is used again only after the borrower's kernels", function()
    local lent = lg.zeros({ 4 }, CUDA):to_dlpack()
    driver.cuMemsetD8Async(lent.dl_tensor.data, 7, 4, stream)
    assert.are_not.equal(0, driver.cuStreamQuery(stream))
    lent.deleter(lent)
    assert.equal(0, driver.cuStreamQuery(stream))
  end)
end)
