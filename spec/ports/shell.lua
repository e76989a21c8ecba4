-- Linux's shell, for a program under Wine. Wine can start a Linux program but not wait for one, so
-- the output and the status come back in files.
local ffi = require("ffi")
ffi.cdef([[
  void shell_sleep(unsigned milliseconds) asm("Sleep");
  int shell_start(void *, const char *command, void *, void *, int, unsigned, void *, void *,
                  uint32_t *startup, void **handles) asm("CreateProcessA");
  unsigned shell_process(void) asm("GetCurrentProcessId");
  const char *shell_linux_name(const wchar_t *path) asm("wine_get_unix_file_name");
  int shell_widen(unsigned, unsigned, const char *, int, wchar_t *, int) asm("MultiByteToWideChar");
]])

local shell = { sleep = function(seconds) ffi.C.shell_sleep(seconds * 1000) end }
local PATIENCE_SECONDS, count = 900, 0

function shell.quote(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

-- What Linux calls a path with a drive letter.
function shell.path(path)
  local wide = ffi.new("wchar_t[?]", #path + 1)
  ffi.C.shell_widen(0, 0, path, #path, wide, #path)
  return ffi.string(ffi.C.shell_linux_name(wide))
end

local function take(path)
  local file = io.open(path, "rb")
  local text = file and file:read("*a")
  return file and file:close() and os.remove(path) and text
end

-- Starts a command, and gives a function that waits for its output and its status.
function shell.start(command)
  count = count + 1
  local base = ("%s\\shell-%d-%d"):format(os.getenv("TEMP"), ffi.C.shell_process(), count)
  local script = assert(io.open(base, "wb"))
  script:write('PATH="$WINDOWS_COMMANDS:$PATH"\n(', command, '\n) </dev/null >"$0.out"\n')
  script:write('echo $? >"$0.draft"; rm "$0"; mv "$0.draft" "$0.status"\n')
  script:close()
  -- Wine leaves the handles of a Linux program unset. Closing them, as WinExec does, closes others.
  local startup, handles = ffi.new("uint32_t[26]", { 104, 0 }), ffi.new("void *[3]")
  local line = ('/bin/sh "%s"'):format(shell.path(base))
  assert(ffi.C.shell_start(nil, line, nil, nil, 0, 0, nil, nil, startup, handles) ~= 0, line)
  return function()
    for _ = 1, PATIENCE_SECONDS * 100 do
      local status = take(base .. ".status")
      if status then return take(base .. ".out"), tonumber(status) end
      shell.sleep(0.01)
    end
    error("this did not end: " .. command)
  end
end

return shell
