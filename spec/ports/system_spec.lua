-- What each system does in its own way. Every system runs this, and it is Windows' quick check.
local C = require("luagrad.internal.native")
local ffi = require("ffi")
local folders = require("luagrad.io.folders")
local helper = require("spec.helper")
local lg = require("luagrad")
local system = require("luagrad.internal.system")

-- No one code page has all of these.
local NAME = "é 模型 😀"

describe("the system", function()
  local root
  before_each(function()
    local made = ffi.new("lg_path[1]")
    assert(C.lg_make_temporary_folder(made))
    root = ffi.string(made[0].text) .. "/"
  end)
  after_each(function()
    C.lg_remove_folder(root)
    assert.is_false(C.lg_file_exists(root))
  end)

  local function write(path, mode, text)
    local file = assert(lg.open(path, mode))
    assert(file:write(text) and file:close())
    return path
  end

  it("saves, lists and loads under a long path in UTF-8", function()
    local folder = root .. (NAME .. "/"):rep(45)
    lg.make_folder(folder)
    for value = 1, 2 do
      lg.save(folder .. NAME .. ".safetensors", { x = lg.full({ 2 }, value) })
    end
    assert.same({ NAME .. ".safetensors" }, (folders.list(folder)))
    helper.holds(lg.load(folder .. NAME .. ".safetensors").x, { 2, 2 })
    helper.raises(function() lg.load(root .. NAME .. ".npy") end, NAME, "No such file or directory")
  end)

  it("reads gzip files and text, and appends, under such a name", function()
    local gzip =
      "\31\139\8\0\0\0\0\0\2\3\99\96\224\96\100\96\96\96\98\231\4\0\122\130\1\163\10\0\0\0"
    helper.holds(lg.data.read_idx(write(root .. NAME, "wb", gzip)), { 7, 9 })
    write(root .. NAME, "wb", "name,n\n")
    write(root .. NAME, "ab", "caf\233,1\n")
    assert.same({ "café" }, lg.data.read_csv(root .. NAME, { encoding = "windows-1252" }).name)
    write(root .. NAME, "wb", "\254\255\0a\0\n\216\61\222\0\0\n")
    assert.same({ "😀" }, lg.data.read_csv(root .. NAME).a)
    assert(system.remove(root .. NAME))
    assert.same({}, (folders.list(root)))
  end)

  it("says why a file cannot be opened, or a folder made", function()
    local path = root .. NAME
    assert.same({ nil, path .. ": No such file or directory" }, { unpack({ lg.open(path) }, 1, 2) })
    write(path, "w", "kept")
    helper.raises(function() lg.make_folder(path) end, "cannot make " .. path, "not a folder")
    helper.raises(function() lg.open(path, "write") end, "the mode", '"write"')
    helper.raises(function() lg.open(path .. "\0.txt", "w") end, "no zero byte")
    local file = assert(lg.open(path))
    assert.equal("kept", file:read("*a"))
    file:close()
  end)

  it("keeps the old file until the new one is whole, and removes only dead drafts", function()
    local path = root .. "x.npy"
    lg.save(path, lg.ones(2))
    local live = C.lg_replacement_open(path)
    assert(C.lg_replacement_write(live, "half", 4))
    helper.holds(lg.load(path), { 1, 1 })
    write(root .. ".x.npy.draft7", "wb", "dead")
    lg.save(path, lg.zeros(2))
    assert.same({ ".x.npy.draft1", "x.npy" }, (folders.list(root)))
    C.lg_replacement_close(live)
    assert.same({ "x.npy" }, (folders.list(root)))
    helper.holds(lg.load(path), { 0, 0 })
  end)

  it("gives a lock to one holder at a time", function()
    local is_taken = ffi.new("bool[1]")
    for _ = 1, 2 do
      local lock = C.lg_lock_file(root .. NAME, is_taken)
      assert.is_true(lock ~= nil and not is_taken[0])
      assert.is_true(C.lg_lock_file(root .. NAME, is_taken) == nil and is_taken[0])
      C.lg_unlock_file(lock)
    end
  end)

  it("holds Ctrl-C back, and then passes it on", function()
    ffi.cdef([[
      int system_spec_raise(int number) asm("raise");
      void *system_spec_signal(int number, void *handler) asm("signal");
    ]])
    local SIGINT, heard = 2, 0
    local handler = ffi.cast("void (*)(int)", function() heard = heard + 1 end)
    local earlier = ffi.C.system_spec_signal(SIGINT, handler)
    finally(function() ffi.C.system_spec_signal(SIGINT, earlier) end)
    assert(C.lg_hold_interrupts())
    ffi.C.system_spec_raise(SIGINT)
    assert.same({ true, 0 }, { C.lg_has_interrupt(), heard })
    C.lg_release_interrupts()
    assert.same({ false, 1 }, { C.lg_has_interrupt(), heard })
  end)

  it("shares loops and batches among threads", function()
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    lg.set_threads(3)
    assert.equal(2 ^ 19 * (2 ^ 20 + 1), (lg.range(1, 2 ^ 20) * 1):sum():item())
    local total = 0
    local function sample(i) return lg.tensor({ 2 * i }) end
    for x in lg.data.batches(sample, { samples = 8, size = 2, workers = 2 }) do
      total = total + x:sum():item()
    end
    assert.equal(72, total)
  end)

  it("reports a missing child", function() assert.is_true(C.lg_start_child("absent") == nil) end)

  it("talks to a child, and hears of its end", function()
    local channel, reply = C.lg_start_child("luagrad-hdf5"), ffi.new("lg_hdf5_reply")
    local library, text = ffi.new("lg_path", { "no-such-library" }), ffi.new("char[4096]")
    assert.is_true(C.lg_send(channel, library, ffi.sizeof(library)))
    assert.is_true(C.lg_receive(channel, text, 1))
    assert.is_true(C.lg_receive(channel, reply, ffi.sizeof(reply)))
    assert.is_true(C.lg_receive(channel, text, reply.bytes))
    assert.matches("no-such-library", ffi.string(text), 1, true)
    assert.is_false(C.lg_receive(channel, text, 1))
    C.lg_end_child(channel)
  end)

  -- The values are mpmath's.
  it("has every digit of sines of large angles and of high powers, compiled or not", function()
    local x = lg.tensor({ 168350247367353.5, 1.0000001 }, { dtype = "float64" })
    local function f(angle, base) return lg.stack({ angle:sin(), angle:cos(), base ^ 1e7 * 1 }) end
    local expected = { -0.8047933354162597, -0.5935551257209154, 2.7182816941320818 }
    helper.holds(f(x[1], x[2]), expected, 1e-15)
    local function fused(y) return (y * 1):sin() + y:cos() + (y / y * 1.0000001) ^ 1e7 end
    local sum = expected[1] + expected[2] + expected[3]
    helper.holds(lg.compile(fused)(x[1]:expand({ 4 }):contiguous()), { sum, sum, sum, sum }, 1e-15)
  end)

  it("blames the user's line for a name that the package lacks", function()
    helper.raises(function() lg.arange(3) end, "system_spec.lua", "lg.range")
  end)

  it("builds and loads generated code", function()
    ffi.cdef("void *lg_compile_c(const char *source);")
    local library = C.lg_compile_c(("int answer(void) { return 42; } // %s"):format(C.lg_entropy()))
    assert(library ~= nil, ffi.string(C.lg_error_message()))
    assert.equal(42, ffi.cast("int (*)(void)", C.lg_find_symbol(library, "answer"))())
  end)

  it("ships kernels, and runs them with no compiler", function()
    local start = require("spec.graph.support").start
    local script = ("local folder = %q "):format(root .. NAME)
    local run = "io.write(lg.compile(function(x) return (x * x + 1):sum() end)(lg.ones(3)):item())"
    local ship = [[
      local engine = require("luagrad.internal.engine")
      engine.collect_kernels() %s engine.ship_kernels(folder, engine.own_target_name(), "")]]
    assert.equal("6", start(script .. ship:format(run))())
    assert.equal("6", start(script .. "lg.use_kernels(folder) " .. run, "CC=absent")())
    assert.matches("run unfused", start(run, "CC=absent")())
  end)

  it("knows what NVIDIA calls its libraries", function()
    for _, case in ipairs({
      { "cuda", "1", "libcuda.so.1", "nvcuda.dll" },
      { "cublasLt", "12", "libcublasLt.so.12", "cublasLt64_12.dll" },
      { "nvrtc", "13", "libnvrtc.so.13", "nvrtc64_130_0.dll" },
      { "nvrtc-builtins", "12.8", "libnvrtc-builtins.so.12.8", "nvrtc-builtins64_128.dll" },
    }) do
      local file = C.lg_cuda_library_choice(case[1], case[2], nil, 0)
      if ffi.os == "OSX" then pending("macOS has no CUDA") end
      assert.equal(case[ffi.os == "Windows" and 4 or 3], ffi.string(file.text))
    end
  end)
end)
