-- Child processes and temporary folders, for tests of what might crash, hang or fill the memory.
local ffi = require("ffi")

-- Under names of their own, since other specs declare some of these too.
ffi.cdef([[
  int process_fork(void) asm("fork");
  int process_wait(int child, int *status, int options) asm("waitpid");
  void process_exit(int status) asm("_exit");
  int process_flush(void *file) asm("fflush");
  int process_fcntl(int file, int command, ...) asm("fcntl");
  int process_chdir(const char *path) asm("chdir");
  int process_limit(int resource, const uint64_t *limits) asm("setrlimit");
  int process_timer(int which, const long *timer, void *previous) asm("setitimer");
  void *process_map(void *at, size_t bytes, int mode, int flags, int file, long from) asm("mmap");
  void *process_freopen(const char *path, const char *mode, void *file) asm("freopen");
]])
local C = ffi.C

local RLIMIT_AS, ITIMER_PROF, SIGPROF, READ_WRITE, SHARED_ANONYMOUS = 9, 2, 27, 3, 0x21
local NOTE_BYTES, ROOM = 4096, 2 * 2 ^ 30

local process = {}

function process.quote(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

function process.read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

function process.write(path, text)
  local file = assert(io.open(path, "wb"))
  file:write(text)
  file:close()
end

-- Runs a shell command, and gives what it printed. Any exit status but 0 is an error.
function process.run(command)
  local pipe = assert(io.popen(("(%s) 2>&1; echo $?"):format(command)))
  local output, status = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  if status ~= "0" then error(("%s ended with %s:\n%s"):format(command, status, output), 2) end
  return output
end

function process.open_files()
  local F_GETFD, count = 1, 0
  for file = 0, 1023 do
    if C.process_fcntl(file, F_GETFD) >= 0 then count = count + 1 end
  end
  return count
end

-- A number from the kernel's account of this process, such as "VmRSS" or "Threads".
function process.status(name)
  return tonumber(process.read("/proc/self/status"):match(name .. ":%s*(%d+)"))
end

local ROOT = process.run("pwd"):gsub("\n", "/")

-- A path, or a list of them between semicolons, that no longer depends on the working folder.
function process.absolute(paths)
  local function from_root(path)
    return not (path:find("^/") or path:find("^%a:")) and ROOT .. path:gsub("^%./", "")
  end
  return (paths:gsub("[^;]+", from_root))
end

-- Runs one of spec/robust/scripts in `folder`, with further environment variables.
function process.script(name, arguments, variables, folder)
  local words = { "cd", process.quote(folder or "."), "&&", "env" }
  local paths =
    { LUA_PATH = process.absolute(package.path), LUA_CPATH = process.absolute(package.cpath) }
  for _, settings in ipairs({ paths, variables or {} }) do
    for variable, value in pairs(settings) do
      words[#words + 1] = process.quote(variable .. "=" .. value)
    end
  end
  words[#words + 1] = "luajit " .. process.quote(ROOT .. "spec/robust/scripts/" .. name .. ".lua")
  for _, argument in ipairs(arguments) do
    words[#words + 1] = process.quote(argument)
  end
  return process.run(table.concat(words, " "))
end

-- Calls `f` with a new folder, which is then removed.
function process.with_folder(f)
  local folder = process.run("mktemp -d"):gsub("\n", "")
  local ok, result = pcall(f, folder)
  process.run("rm -rf " .. process.quote(folder))
  if not ok then error(result, 0) end
  return result
end

local note = ffi.os ~= "Windows"
  and ffi.cast("char *", C.process_map(nil, NOTE_BYTES, READ_WRITE, SHARED_ANONYMOUS, -1, 0))
local timer = ffi.new("long[4]")

-- In a child: says what it does next, which may take `seconds` of processor time.
function process.attempt(what, seconds)
  ffi.copy(note, what:sub(1, NOTE_BYTES - 1))
  timer[2] = seconds
  C.process_timer(ITIMER_PROF, timer, nil)
end

-- From now on, the process may map only so many more bytes.
function process.limit_memory(room)
  local bytes = process.status("VmSize") * 1024 + room
  C.process_limit(RLIMIT_AS, ffi.new("uint64_t[2]", bytes, bytes))
end

local function be_child(f, folder, loses_threads)
  process.limit_memory(ROOM)
  package.path, package.cpath = process.absolute(package.path), process.absolute(package.cpath)
  require("luagrad.internal.errors").claim_folder("@" .. ROOT .. "lua/luagrad/")
  C.process_chdir(folder)
  C.process_freopen("/dev/null", "w", io.stdout)
  io.stderr = io.stdout -- luacheck: ignore (a sanitizer still writes to the real one)
  local ok, problem = xpcall(f, debug.traceback)
  process.attempt("", 0)
  process.write(folder .. "/.problem", ok and "" or tostring(problem))
  -- A leak checker would find what the parent's other threads held.
  if loses_threads then C.process_exit(0) end
  os.exit(0, true)
end

-- Calls `f` in a fork of this process, in an empty folder, with no output and 2 GiB to spare. Its
-- error, crash or hang is an error here.
function process.isolated(f, options)
  process.with_folder(function(folder)
    C.process_flush(nil)
    ffi.copy(note, "")
    local child, status = C.process_fork(), ffi.new("int[1]")
    if child == 0 then be_child(f, folder, options and options.loses_threads) end
    assert(C.process_wait(child, status, 0) == child, "cannot fork")
    if status[0] ~= 0 then
      local signal = status[0] % 128
      local how = signal == SIGPROF and "hung" or ("crashed with wait status %d"):format(status[0])
      error(("%s, at: %s"):format(how, ffi.string(note)), 0)
    end
    local problem = process.read(folder .. "/.problem")
    if problem ~= "" then error(problem, 0) end
  end)
end

return process
