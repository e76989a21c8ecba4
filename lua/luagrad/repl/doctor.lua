-- `luagrad doctor`: what this machine has, and how to get what it lacks.
local C = require("luagrad.internal.native")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local index = require("luagrad.repl.index")
local lg = require("luagrad")
local library = require("luagrad.internal.library")
local system = require("luagrad.internal.system")
local terminal = require("luagrad.internal.terminal")

---@alias repl.Finding fun(): boolean, string

---@type repl.Finding
local function blas()
  local lapack = C.lg_open_lapack()
  if lapack == nil then return false, "lg.linalg " .. ffi.string(C.lg_error_message()) end
  local describe = C.lg_find_symbol(lapack, "openblas_get_config")
  if describe == nil then return true, "Accelerate" end
  return true, ffi.string(ffi.cast("const char *(*)(void)", describe)()):match("^%S+ %S+")
end

---@type repl.Finding
local function compiler()
  ffi.cdef("const char *lg_try_compiler(void);")
  local version = C.lg_try_compiler()
  if version ~= nil then return true, ffi.string(version) end
  return false, "lg.compile cannot fuse kernels: " .. ffi.string(C.lg_error_message())
end

---@type repl.Finding
local function cuda()
  local count = 0
  while C.lg_find_device("cuda:" .. count) ~= nil do
    count = count + 1
  end
  if count > 0 then return true, count == 1 and "1 GPU" or count .. " GPUs" end
  return false, (ffi.string(C.lg_error_message()):gsub("^CUDA is not available: ", ""))
end

--- NVIDIA's libraries are tried by using them, so that the engine says what is wrong.
---@param add fun(name: string, found: boolean, text: string)
local function try_gpu(add)
  local function try(name, use, op)
    local ok, problem = pcall(
      function() return op(lg.eye(64, { device = "cuda" })):sum():item() end
    )
    add(name, ok, ok and "for " .. use or tostring(problem))
  end
  try("NVRTC", "kernels", lg.exp)
  try("cuBLAS", "matrix products", function(x) return x:matmul(x) end)
  try("cuSOLVER", "lg.linalg", lg.linalg.inv)
  try("cuFFT", "lg.fft", lg.fft.rfft)
  for _, wanted in ipairs({
    { "cuDNN", "cudnn", "9", "faster convolution" },
    { "NCCL", "nccl", "2", "faster training on several GPUs" },
  }) do
    local file = C.lg_cuda_library_choice(wanted[2], wanted[3], nil, 0)
    local name, variable = ffi.string(file.text), ffi.string(C.lg_library_path_variable())
    local found = C.lg_open_library(name, false) ~= nil
    local remedy = found and "" or (", put %s on %s"):format(name, variable)
    add(wanted[1], found, "for " .. wanted[4] .. remedy)
  end
end

---@type repl.Finding
local function fft()
  local works, problem = pcall(lg.fft.rfft, lg.ones(2))
  return works, works and "for lg.fft" or tostring(problem):match("rfft: (.*)") or tostring(problem)
end

---@type repl.Finding
local function mpi()
  if ffi.os ~= "Linux" then return false, "lg.distributed needs Linux" end
  local path = package.searchpath("luagrad.libluagrad_mpi", package.cpath)
  if path and pcall(ffi.load, path) then return true, "for lg.distributed" end
  local remedy = path and "the package openmpi-bin"
    or "the package libopenmpi-dev, and luagrad again"
  return false, "for lg.distributed, install " .. remedy
end

-- What the modules that load a library are for.
local USES = {
  editor = "line editing",
  json = ".safetensors and JSON files",
  libhdf5 = "HDF5 files",
  picture = "PNG and JPEG files",
  regex = "lg.tokenizer",
  unicode = "lg.tokenizer",
  zip = ".npz and PyTorch's files",
  zlib = ".safetensors files and lg.data.read_idx",
}

---@param wanted luagrad.SystemLibrary|{ user: string }
---@return boolean
---@return string
local function optional(wanted)
  local use, _, name = USES[wanted.user:match("[^/]*$")] or wanted.user, library.find(wanted)
  if name then return true, ("%s, for %s"):format(name, use) end
  return false, ("for %s, %s"):format(use, library.remedy(wanted))
end

---@return integer status
return function()
  local rows = {}
  local function add(name, found, text)
    rows[#rows + 1] =
      { terminal.paint(found and "green" or "yellow", found and "ok" or "missing"), name, text }
  end
  local folder = package.searchpath("luagrad", package.path) or ""
  add("luagrad", true, ("%s, in %s"):format(lg.version, folder:gsub("[/\\]init%.lua$", "")))
  add("LuaJIT", true, jit.version:gsub("^LuaJIT ", "") .. (jit.status() and "" or ", compiler off"))
  add("vector instructions", true, engine.cpu_isa() .. "; LUAGRAD_ISA chooses lesser ones")
  add("threads", true, lg.get_threads() .. "; OMP_NUM_THREADS or lg.set_threads changes that")
  add("BLAS", blas())
  add("pocketfft", fft())
  add("C compiler", compiler())
  add("CUDA", cuda())
  if lg.cuda.is_available() then try_gpu(add) end
  add("MPI", mpi())
  for _, name in ipairs(require("luagrad.internal.tree").keys(index.libraries)) do
    local wanted = index.libraries[name]
    if not (wanted.name == "edit" and system.read_edited_line) then add(name, optional(wanted)) end
  end
  print(table.concat(terminal.align(rows, "<<<"), "\n"))
  return 0
end
