-- Reads lines from a terminal through libedit.
local ffi = require("ffi")
local history = require("luagrad.repl.history")
local library = require("luagrad.internal.library")
local pairs = require("luagrad.internal.pairs")
local terminal = require("luagrad.internal.terminal")

local libedit = library.lazy({
  name = "edit",
  versions = { "2", "0" },
  package = "libedit2",
  cdef = [[
    void *el_init(const char *program, void *input, void *output, void *errors);
    int el_set(void *editor, int setting, ...);
    int el_source(void *editor, const char *file);
    const char *el_gets(void *editor, int *count);
    int el_wgetc(void *editor, wchar_t *character);
    void el_push(void *editor, const char *keys);
    int el_insertstr(void *editor, const char *text);
    struct luagrad_line { const char *first, *cursor, *last; };
    const struct luagrad_line *el_line(void *editor);
    void *history_init(void);
    int history(void *history, void *event, int operation, ...);
    char *filename_completion_function(const char *start, int count);
    void luagrad_editor_free(void *) __asm__("free");
    int wctomb(char *bytes, wchar_t character);
  ]],
})

-- From histedit.h.
local EL =
  { EDITOR = 2, SIGNAL = 3, BIND = 4, ADDFN = 9, HIST = 10, PREP_TERM = 16, PROMPT_ESC = 21 }
local H = { SETSIZE = 1, FIRST = 3, ADD = 9, ENTER = 10, SETUNIQUE = 20 }
local CC = { REFRESH = 4, REDISPLAY = 8, BEEP = 9 }

-- Between these, a terminal marks what is pasted.
local MARK_PASTES, STOP_MARKING = "\27[?2004h", "\27[?2004l"
local PASTE_END = "\27[201~"

local KEYS = {
  ["^I"] = "luagrad-complete",
  ["\\e[200~"] = "luagrad-paste",
  ["^R"] = "em-inc-search-prev",
  ["^W"] = "ed-delete-prev-word",
  ["\\e[3~"] = "ed-delete-next-char",
  ["\\e[1~"] = "ed-move-to-beg",
  ["\\e[4~"] = "ed-move-to-end",
  ["\\e[1;5C"] = "em-next-word",
  ["\\e[1;5D"] = "ed-prev-word",
}

---@class repl.Editor: repl.Reader
---@field private edit table<string, any>
---@field private handle any
---@field private lines any libedit's history
---@field private prompt string
---@field private complete fun(before: string): string, string[]
---@field private pasted string[] Whole lines that are yet to be read
---@field private rest string What a paste had after its last line break
local Editor = {}
Editor.__index = Editor

---@param value integer
---@return any
local function int(value) return ffi.new("int", value) end

--- The paths that begin with `start`, but for hidden files that it does not ask for.
---@param start string
---@return string[]
function Editor.files(start)
  local paths, hides = {}, not start:match("[^/]*$"):find("^%.")
  for count = 0, math.huge do
    local found = libedit().filename_completion_function(start, count)
    if found == nil then break end
    local path = ffi.string(found)
    ffi.C.luagrad_editor_free(found)
    local is_hidden = hides and path:match("[^/]*$"):find("^%.")
    if not is_hidden and not path:find("%c") then paths[#paths + 1] = path end
  end
  return paths
end

---@param names string[]
local function list(names)
  local widest, rows = 0, {}
  for _, name in ipairs(names) do
    widest = math.max(widest, terminal.width(name))
  end
  local height = math.ceil(#names / math.max(1, math.floor(terminal.columns() / (widest + 2))))
  for i, name in ipairs(names) do
    local row = (i - 1) % height + 1
    rows[row] = rows[row] or {}
    table.insert(rows[row], name)
  end
  io.write("\n", table.concat(terminal.align(rows, ""), "\n"), "\n")
end

---@private
---@return integer
function Editor:on_tab()
  local line = self.edit.el_line(self.handle)
  local before = ffi.string(line.first, line.cursor - line.first)
  local addition, names = "  ", {}
  if before:find("%S$") or before:find("^%s*%%run ") then
    addition, names = self.complete(before)
  end
  if addition ~= "" then
    self.edit.el_insertstr(self.handle, addition)
    return CC.REFRESH
  end
  if #names < 2 then return CC.BEEP end
  list(names)
  return CC.REDISPLAY
end

---@private
---@return integer
function Editor:on_paste()
  local edit, pieces = self.edit, {}
  local character, bytes = ffi.new("wchar_t[1]"), ffi.new("char[16]")
  while table.concat(pieces, "", math.max(1, #pieces - #PASTE_END + 1)) ~= PASTE_END do
    if edit.el_wgetc(self.handle, character) ~= 1 then return CC.BEEP end
    pieces[#pieces + 1] = ffi.string(bytes, math.max(0, edit.wctomb(bytes, character[0])))
  end
  local text = table.concat(pieces, "", 1, #pieces - #PASTE_END):gsub("\r\n?", "\n")
  for line in text:gmatch("([^\n]*)\n") do
    table.insert(self.pasted, line)
  end
  self.rest = text:sub((text:match(".*\n()") or 1))
  local first = table.remove(self.pasted, 1)
  edit.el_insertstr(self.handle, first or self.rest)
  if first then
    -- libedit draws the line, and then reads the key that ends it.
    edit.el_push(self.handle, "\n")
  else
    self.rest = ""
  end
  return CC.REFRESH
end

---@param complete fun(before: string): string, string[]
---@return repl.Editor
function Editor.new(complete)
  local edit = libedit()
  -- In the C locale, libedit drops every character outside ASCII.
  if (os.setlocale("", "ctype") or "C") == "C" then os.setlocale("C.UTF-8", "ctype") end
  local handle, lines = edit.el_init("luagrad", io.stdin, io.stdout, io.stderr), edit.history_init()
  local self = { edit = edit, handle = handle, lines = lines, complete = complete }
  self.prompt, self.pasted, self.rest = "", {}, ""
  setmetatable(self, Editor)

  local function bind(name, action)
    local callback = ffi.cast("unsigned char (*)(void *, int)", function()
      local ok, outcome = pcall(action, self)
      io.stdout:flush()
      return ok and outcome or CC.BEEP
    end)
    edit.el_set(handle, EL.ADDFN, name, name, callback)
  end
  local prompt = ffi.cast("const char *(*)(void *)", function() return self.prompt end)
  edit.el_set(handle, EL.PROMPT_ESC, prompt, int(1))
  edit.el_set(handle, EL.EDITOR, "emacs")
  edit.el_set(handle, EL.SIGNAL, int(1))
  edit.el_set(handle, EL.HIST, edit.history, lines)
  bind("luagrad-complete", self.on_tab)
  bind("luagrad-paste", self.on_paste)
  for key, action in pairs(KEYS) do
    edit.el_set(handle, EL.BIND, key, action, nil)
  end
  edit.el_source(handle, nil)

  self:tell_history(H.SETSIZE, int(history.SIZE))
  self:tell_history(H.SETUNIQUE, int(1))
  for _, entry in ipairs(history.load()) do
    self:tell_history(H.ENTER, entry)
  end
  return self
end

---@private
---@param operation integer
---@param argument? any
function Editor:tell_history(operation, argument)
  self.edit.history(self.lines, ffi.new("void *[2]"), operation, argument)
end

---@private
---@param prompt string
---@return string|false|nil
function Editor:edit_line(prompt)
  local marks = os.getenv("TERM") ~= "dumb"
  -- A \1 on both sides tells libedit that a sequence takes no room.
  self.prompt = prompt:gsub("\27%[[%d;]*m", "\1%0\1")
  if self.rest ~= "" then self.edit.el_push(self.handle, (self.rest:gsub("%c", " "))) end
  self.rest = ""
  -- Left to itself, libedit shows the prompt before it is ready for keys.
  self.edit.el_set(self.handle, EL.PREP_TERM, int(1))
  io.write(marks and MARK_PASTES or "")
  io.stdout:flush()
  local count = ffi.new("int[1]")
  local line = self.edit.el_gets(self.handle, count)
  local was_interrupted = count[0] < 0 and ffi.errno() == terminal.INTERRUPTED
  io.write(marks and STOP_MARKING or "")
  if line ~= nil then return (ffi.string(line):gsub("\n$", "")) end
  io.write(was_interrupted and "^C\n" or "\n")
  if was_interrupted then return false end
end
-- C may call back into Lua only from a call that is not compiled.
jit.off(Editor.edit_line) ---@diagnostic disable-line: invisible

---@param prompt string
---@param continues boolean Whether the line belongs to the one before, and so to its history entry
---@return string|false|nil line False after Ctrl-C, and nil at the end of input
function Editor:read(prompt, continues)
  local line = table.remove(self.pasted, 1)
  if line then
    io.write(prompt, line, "\n")
  else
    line = self:edit_line(prompt)
  end
  if line and continues then
    self:tell_history(H.FIRST)
    self:tell_history(H.ADD, "\n" .. line)
  elseif line and line:find("%S") then
    self:tell_history(H.ENTER, line)
  end
  if line and (continues or line:find("%S")) then history.add(line, continues) end
  return line
end

---@return string?
function Editor:peek() return self.pasted[1] or self.rest end

function Editor:discard()
  self.pasted, self.rest = {}, ""
end

return Editor
