-- Lua's own side of the platform layer; posix/system.lua describes the fields. Lua's library takes
-- paths in the system's code page, which lacks most characters, so files are opened by the engine.
local ffi = require("ffi")

-- ffi.C finds the host's C library, whose descriptors and streams may not be the engine's.
ffi.cdef([[
int luagrad_fileno(void *file) asm("_fileno");
int luagrad_dup2(int from, int to) asm("_dup2");
int luagrad_close_descriptor(int descriptor) asm("_close");
int luagrad_adopt_handle(void *handle, int flags) asm("_open_osfhandle");
void *luagrad_handle_of(int descriptor) asm("_get_osfhandle");
int luagrad_close_handle(void *handle) asm("CloseHandle");
int luagrad_widen(unsigned, unsigned, const char *, int, wchar_t *, int) asm("MultiByteToWideChar");
void *luagrad_load(const wchar_t *path) asm("LoadLibraryW");

void *luagrad_open_stream(const char *path, const char *mode) asm("lg_open_stream");
bool luagrad_remove(const char *path) asm("lg_remove");
const char *luagrad_argument_from_end(int places) asm("lg_argument_from_end");
const char *luagrad_read_console_line(bool *was_interrupted) asm("lg_read_console_line");
void *luagrad_gzopen(const wchar_t *path, const char *mode) asm("gzopen_w");
typedef struct { char text[4352]; } luagrad_path;
typedef struct { wchar_t text[4352]; } luagrad_wide;
luagrad_path luagrad_temporary_path(void) asm("lg_temporary_path");
luagrad_wide luagrad_to_utf16(const char *text) asm("lg_to_utf16");
luagrad_path luagrad_to_utf8(const wchar_t *text) asm("lg_to_utf8");
luagrad_wide luagrad_wide_path(const char *path) asm("lg_wide_path");
]])

local UTF8, APPEND, TEXT = 65001, 0x8, 0x4000

-- There is no signal to take the profiler's sample, so compiled loops see Ctrl-C at its own ticks.
local system = { PROFILER_MILLISECONDS = 100, END_OF_INPUT = "Ctrl-Z and Enter" }

-- Windows holds back what goes to a file or a pipe, so errors and warnings would come out of order.
io.stderr:setvbuf("no")

---@return table<string, any>
local function engine() return require("luagrad.internal.native") end

---@param path string
---@return nil
---@return string
local function failure(path) return nil, path .. ": " .. ffi.string(engine().lg_error_message()) end

--- Lua makes the stream, on the null device, and its descriptor is then pointed at the file.
---@param path string
---@param mode? string
---@return file*?
---@return string?
function system.open(path, mode)
  mode = mode or "r"
  local file, problem = io.open("NUL", mode)
  if not file then return nil, problem end
  local handle = engine().luagrad_open_stream(path, mode)
  if handle == nil then
    file:close()
    return failure(path)
  end
  local flags = (mode:find("a") and APPEND or 0) + (mode:find("b") and 0 or TEXT)
  local descriptor = ffi.C.luagrad_adopt_handle(handle, flags)
  if descriptor < 0 then
    ffi.C.luagrad_close_handle(handle)
    file:close()
    return nil, path .. ": Too many open files"
  end
  ffi.C.luagrad_dup2(descriptor, ffi.C.luagrad_fileno(file))
  ffi.C.luagrad_close_descriptor(descriptor)
  return file
end

---@param path string
---@return true?
---@return string?
function system.remove(path)
  if engine().luagrad_remove(path) then return true end
  return failure(path)
end

---@return string
function system.temporary_name()
  local path = engine().luagrad_temporary_path()
  return ffi.string(path.text)
end

--- Once a DLL is loaded, Lua finds it by its bare name, whatever its folder is called.
---@param file string
---@return table<string, any>
function system.load_library(file)
  if engine().lg_open_library(file, false) == nil then error("cannot load " .. file) end
  return ffi.load(file)
end

--- A module's DLL may also lie beside the engine.
---@param module string
---@return any
function system.require(module)
  local file = module .. ".dll"
  local is_known = package.loaded[module] or package.searchpath(module, package.cpath)
  if
    not is_known
    and not package.preload[module]
    and engine().lg_open_library(file, false) ~= nil
  then
    package.preload[module] = package.loadlib(file, "luaopen_" .. module)
  end
  return require(module)
end

--- A host such as LÖVE gives its folders in UTF-8, so `package.cpath` is read both ways.
---@param module string
---@return table<string, any>?
function system.load_part(module)
  local path = package.searchpath(module, package.cpath)
  if path then return ffi.load(path) end
  for template in package.cpath:gmatch("[^;]+") do
    path = template:gsub("%?", (module:gsub("%.", "/"))):gsub("/", "\\")
    local wide = ffi.new("wchar_t[?]", #path + 1)
    ffi.C.luagrad_widen(UTF8, 0, path, #path, wide, #path)
    if ffi.C.luagrad_load(wide) ~= nil then return ffi.load(path:match("[^\\]*$")) end
  end
end

---@param file file*
---@return any
function system.stream_of(file) return ffi.C.luagrad_handle_of(ffi.C.luagrad_fileno(file)) end

---@param zlib table<string, any>
---@param path string
---@return any
function system.open_gzip(zlib, path)
  local wide = engine().luagrad_wide_path(path)
  return zlib.luagrad_gzopen(wide.text, "rb")
end

---@param text string In the code page
---@return string
local function in_utf8(text)
  local wide = engine().luagrad_to_utf16(text)
  local narrow = engine().luagrad_to_utf8(wide.text)
  return ffi.string(narrow.text)
end

--- A script's name stays in the code page if it fits, so that `dofile` finds the files beside it.
---@param words string[]
---@return string[]
function system.arguments(words)
  local whole = { [0] = words[0] }
  for i, word in ipairs(words) do
    local exact = engine().luagrad_argument_from_end(#words - i)
    exact = exact ~= nil and ffi.string(exact) or word
    whole[i] = word:find("%.lua$") and in_utf8(word) == exact and word or exact
  end
  return whole
end

---@return string|false|nil
function system.read_edited_line()
  local was_interrupted = ffi.new("bool[1]")
  local line = engine().luagrad_read_console_line(was_interrupted)
  if line ~= nil then return ffi.string(line) end
  if was_interrupted[0] then return io.write("\n") and false end
end

---@param _ string
---@param file string
---@return string
function system.remedy(_, file)
  return ("put %s.dll beside libluagrad.dll"):format((file:gsub("%.dll$", "")))
end

return system
