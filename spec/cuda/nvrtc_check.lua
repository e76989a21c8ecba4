-- Compiles, with the real NVRTC, the kernel sources that the stand-in left in a folder.
--   luajit spec/cuda/nvrtc_check.lua LIBNVRTC FOLDER [MOST]
-- It takes up to MOST builds of each file, evenly spread, and fails on an error, a warning, a
-- spilled register, a split store, a budget of instructions, or a file in kernels/cuda that no
-- build used. It leaves each build's PTX there.
local ffi = require("ffi")

ffi.cdef([[
typedef struct program *program;
int nvrtcCreateProgram(program *, const char *, const char *, int, const char **, const char **);
int nvrtcDestroyProgram(program *);
int nvrtcCompileProgram(program, int, const char **);
int nvrtcGetProgramLogSize(program, size_t *);
int nvrtcGetProgramLog(program, char *);
int nvrtcGetCUBINSize(program, size_t *);
int nvrtcGetPTXSize(program, size_t *);
int nvrtcGetPTX(program, char *);
]])
local nvrtc, folder, most = ffi.load(arg[1]), arg[2], tonumber(arg[3]) or math.huge

local function read(path)
  local file = assert(io.open(path))
  local text = file:read("*a")
  file:close()
  return text
end

local function list(path)
  local paths = {}
  for line in assert(io.popen(("find '%s' -type f | LC_ALL=C sort"):format(path))):lines() do
    paths[#paths + 1] = line
  end
  return paths
end

local function strings(texts) return ffi.new("const char *[?]", #texts, texts) end

local names, headers = {}, {}
for _, path in ipairs(list("kernels")) do
  names[#names + 1], headers[#headers + 1] = path:sub(#"kernels/" + 1), read(path)
end

local function product(program, name)
  local size = ffi.new("size_t[1]")
  nvrtc["nvrtcGet" .. name .. "Size"](program, size)
  local text = ffi.new("char[?]", size[0] + 1)
  nvrtc["nvrtcGet" .. name](program, text)
  return ffi.string(text)
end

-- Gives the log, the PTX unless it failed, and the bytes of the binary.
local function compile(source, target)
  local options = { "--ptxas-options=-v" }
  for option in source:match("^//[^\n]*"):gmatch(" (%S+)") do
    options[#options + 1] = option:gsub("%a+_%d+$", target)
  end
  local program = ffi.new("program[1]")
  nvrtc.nvrtcCreateProgram(program, source, "kernel.cu", #names, strings(headers), strings(names))
  local compiled = nvrtc.nvrtcCompileProgram(program[0], #options, strings(options)) == 0
  local log, ptx = product(program[0], "ProgramLog"), compiled and product(program[0], "PTX")
  local size = ffi.new("size_t[1]")
  nvrtc.nvrtcGetCUBINSize(program[0], size)
  nvrtc.nvrtcDestroyProgram(program)
  return log, ptx, tonumber(size[0])
end

local function largest(log, pattern, so_far)
  for number in log:gmatch(pattern) do
    so_far = math.max(so_far, tonumber(number) or 0)
  end
  return so_far
end

local function moves_16_bytes(ptx, instruction)
  local start = instruction .. "%.global[.%a]*"
  return ptx:find(start .. "%.v4%.%a32") or ptx:find(start .. "%.v2%.%a64")
end

local STORES_AS_IT_LOADS =
  { ["cuda/normalize.cu"] = true, ["cuda/scan.cu"] = true, ["cuda/softmax.cu"] = true }

-- A fused kernel for small tensors and one for large are built so differently as to count apart.
local groups, titles, used, failures = {}, {}, {}, 0
for _, path in ipairs(list(folder)) do
  local source = path:find("%.cu$") and read(path)
  local file = source and source:match('#include "(cuda/[%w_]+%.cu)"')
  if file then
    local title = file .. (source:find(" X%(%d+, [%w_]+, 0, 0%)") and " (general)" or "")
    if not groups[title] then
      groups[title], titles[#titles + 1] = {}, title
    end
    used[file] = true
    table.insert(groups[title], { path = path, source = source })
  end
end
table.sort(titles)

local ROW = "%-32s %8s %9s %6s %13s"
print(ROW:format("NVRTC, sm_90", "builds", "registers", "stack", "16-byte loads"))
for _, title in ipairs(titles) do
  local builds = groups[title]
  local count, registers, stack, wide = math.min(#builds, most), 0, 0, 0
  -- Build 0 is for the oldest card that CUDA 13 supports, which takes the paths without PTX.
  for i = 0, count do
    local build = builds[math.max(1, math.floor(i * #builds / count))]
    local log, ptx = compile(build.source, i == 0 and "sm_75" or "sm_90")
    -- A formula may ignore one of its inputs.
    local has_warning = log:gsub('warning #177%-D: variable "t%d+"', ""):find("warning[ :]")
    if not ptx or has_warning or (i > 0 and log:find("[1-9]%d* bytes spill")) then
      failures = failures + 1
      print(("FAILED %s:\n%s"):format(build.path, log))
    elseif i > 0 then
      registers = largest(log, "Used (%d+) registers", registers)
      stack = largest(log, "(%d+) bytes stack frame", stack)
      local loads_packs = ptx:find("cp%.async%.cg") or moves_16_bytes(ptx, "ld")
      if loads_packs then wide = wide + 1 end
      -- Four halves are 8 bytes, though their float32 weights are 16.
      local must_match = STORES_AS_IT_LOADS[title]
        and not build.source:find("DTYPE [67]\n.*PACK 4\n")
      if loads_packs and must_match and not moves_16_bytes(ptx, "st") then
        failures = failures + 1
        print(("FAILED %s: it loads 16 bytes at a time, but stores fewer"):format(build.path))
      end
      local file = assert(io.open(build.path:sub(1, -3) .. "ptx", "w"))
      file:write(log:gsub("[^\n]+", "// %0") .. "\n" .. ptx)
      file:close()
    end
  end
  print(ROW:format(title, count .. "/" .. #builds, registers, stack, wide .. "/" .. count))
end

-- Two budgets, for kernels that arithmetic would otherwise hold below the memory's speed.
local OPTIONS = groups[titles[1]][1].source:match("^//[^\n]*\n")
local function hold_budget(what, count, budget)
  failures = failures + (count > budget and 1 or 0)
  print(("%s%s: %d, of %d allowed"):format(count > budget and "FAILED " or "", what, count, budget))
end

local function instructions_of(formula)
  local kernel = [[typedef lg_bf16 *pointer;
  LG_ENTRY(map, pointer, LG_BLOCK) {
    float x[8];
    lg_load_pack<LG_BFLOAT16, 8>(args, lg_thread() * 8, x);
    LG_UNROLL for (float &a : x) a = %s;
    lg_store_pack<LG_BFLOAT16, 8>(args, lg_thread() * 8, x);
  }]]
  local log, ptx, bytes = compile(OPTIONS .. kernel:format(formula), "sm_90")
  return assert(ptx, log) and bytes / 16
end
local copying = instructions_of("a + 1")
hold_budget(
  "Instructions for 8 GELUs",
  instructions_of("lg_scalar_gelu_f32(a)") - copying,
  1.5 * (instructions_of("0.5F * a * (1 + erff(a * 0.70710678F))") - copying)
)

-- With no float64 for each item, a thread's items make no difference to the count.
local function float64_in_scan(items)
  local source = [[#define DTYPE LG_FLOAT32
    #define KIND LG_SCAN_SUM
    #define ALONG 1
    #define ITEMS %d
    #define GRADIENT 0
    #define EXTENDED 1
    #include "cuda/scan.cu"]]
  local log, ptx = compile(OPTIONS .. source:format(items), "sm_89")
  return select(2, assert(ptx, log):gsub("%.f64", ""))
end
hold_budget("float64 instructions in a desktop card's scan", float64_in_scan(8), float64_in_scan(4))

for _, name in ipairs(names) do
  if name:find("%.cu$") and not used[name] then
    failures = failures + 1
    print(("FAILED kernels/%s: no spec launches it"):format(name))
  end
end
os.exit(failures == 0 and 0 or 1)
