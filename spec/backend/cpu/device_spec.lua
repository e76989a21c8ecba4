local ffi = require "ffi"
local helper = require "spec.helper"
local lg = require "luagrad"

local function output_of(command)
  local pipe = assert(io.popen("(" .. command .. ") 2>&1; echo status $?"))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

local function is_built(isa)
  local kernel = "lg_cpu_map_" .. isa
  ffi.cdef(("bool %s(const void *);"):format(kernel))
  return pcall(function() return require("luagrad.internal.native")[kernel] end)
end

describe("the CPU device", function()
  local ISA =
    [[luajit -e 'require("spec.helper"); require("ffi").cdef("const char *lg_cpu_isa(void);")
    print(require("ffi").string(require("luagrad.internal.native").lg_cpu_isa()))']]
  local PATH = "export LUA_PATH='./lua/?.lua;./lua/?/init.lua;'\"${LUA_PATH:-;}\"; "
  local best = output_of(PATH .. ISA):match("^%w+")

  for _, isa in ipairs({ "baseline", "avx2" }) do
    it("runs the " .. isa .. " build when asked to, with the same answers", function()
      if isa == "avx2" and best ~= "avx512" then
        return pending("avx2 is not below this processor's own choice, " .. best)
      end
      if not is_built(isa) then return pending("this build's ISAS leaves " .. isa .. " out") end
      local forced = PATH .. "export LUAGRAD_ISA=" .. isa .. "; "
      assert.equal(isa .. "\nstatus 0\n", output_of(forced .. ISA))
      assert.matches(
        "status 0\n$",
        output_of(forced .. "busted spec/kernels/scalar_spec.lua spec/kernels/cpu/map_spec.lua")
      )
    end)
  end

  it("refuses a number of threads that it could not start", function()
    helper.raises(function() lg.set_threads(1e6) end, "set_threads", "1024")
  end)

  it("works in a child process, after its threads have started", function()
    ffi.cdef(
      [[int fork(void); int waitpid(int, int *, int); void _exit(int); unsigned alarm(unsigned);]]
    )
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    lg.set_threads(2)
    local x = lg.ones(500000) + 1
    local child = ffi.C.fork()
    if child == 0 then
      ffi.C.alarm(20)
      local ok, sum = pcall(function()
        lg.set_threads(2)
        return (x * x):sum():item()
      end)
      ffi.C._exit(ok and sum == 2e6 and 0 or 1)
    end
    local status = ffi.new("int[1]", -1)
    ffi.C.waitpid(child, status, 0)
    assert.equal(0, status[0])
  end)
end)
