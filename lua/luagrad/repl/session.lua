-- Reads, evaluates and prints.
local Variables = require("luagrad.repl.variables")
local clock = require("luagrad.internal.clock")
local errors = require("luagrad.internal.errors")
local hints = require("luagrad.internal.hints")
local interrupt = require("luagrad.repl.interrupt")
local lg = require("luagrad")
local pairs = require("luagrad.internal.pairs")
local script = require("luagrad.repl.script")
local show = require("luagrad.repl.show")
local syntax = require("luagrad.repl.syntax")
local system = require("luagrad.internal.system")
local terminal = require("luagrad.internal.terminal")
local units = require("luagrad.internal.units")

---@class repl.Reader
---@field read fun(self: repl.Reader, prompt: string, continues: boolean): string|false|nil
---@field peek fun(self: repl.Reader): string? The next line, if it has been pasted already
---@field discard fun(self: repl.Reader) Forgets what was pasted

---@class repl.Session
---@field private variables repl.Variables
local Session = {}
Session.__index = Session

local CHUNK_NAME, MAX_FRAMES = "=stdin", 6
local ROUNDS, ROUND_SECONDS = 5, 0.02

---@return repl.Session
function Session.new()
  interrupt.catch()
  return setmetatable({ variables = Variables.new() }, Session)
end

local has_failed = false

--- At a terminal the user has seen each error. Elsewhere only the status may be seen.
---@return integer
local function exit_status() return has_failed and not terminal.is_open_on(io.stdin) and 1 or 0 end

---@param message string
---@return false
local function complain(message)
  has_failed = true
  io.stdout:flush()
  io.stderr:write(terminal.paint("red", message, io.stderr), "\n")
  return false
end

--- The message, and the user's own functions that were running.
---@param problem any
---@return string
local function with_callers(problem)
  debug.sethook()
  local lines = { type(problem) == "string" and hints.added_to(problem) or show.value(problem) }
  for level = 2, 200 do
    local frame = debug.getinfo(level, "Sln")
    if not frame or #lines > MAX_FRAMES then break end
    local line = ("  in %s, at %s:%d"):format(frame.name, frame.short_src, frame.currentline)
    local is_users = frame.what == "Lua" and not errors.is_ours(frame.source)
    -- The line that was typed is itself a function, which begins before its first line does.
    local caller = debug.getinfo(level + 1, "Sl")
    local is_called = caller and caller.what ~= "C" and not errors.is_ours(caller.source)
    if is_users and is_called and frame.name and line ~= lines[#lines] then
      lines[#lines + 1] = line
    end
  end
  return table.concat(lines, "\n")
end

--- Runs `f`, and reports any error.
---@param f function
---@return boolean ok
local function guarded(f)
  local ok, problem = interrupt.xpcall(f, with_callers)
  return ok or complain(interrupt.happened and " interrupted" or tostring(problem))
end

---@param results? table
local function print_results(results)
  if type(results) ~= "table" or (results.n or 0) == 0 then return end
  if type(results[1]) ~= "nil" then rawset(_G, "_", results[1]) end
  local texts, separator = {}, "\t"
  for i = 1, results.n do
    texts[i] = show.value(results[i])
    if texts[i]:find("\n") then separator = "\n" end
  end
  io.stdout:write(table.concat(texts, separator), "\n")
end

--- Runs a file as if it were typed, so that its top-level locals stay.
---@param path? string Standard input unless given
---@param ... string
---@return boolean ok
function Session:run_file(path, ...)
  local source, name = script.read(path)
  if not source then return complain(name) end
  return self:run(source, name, ...)
end

--- Runs a chunk, and prints none of its results.
---@param source string
---@param chunk_name string
---@param ... string
---@return boolean ok
function Session:run(source, chunk_name, ...)
  local run, problem = self.variables:compile(source, chunk_name)
  if not run then return complain(hints.added_to(problem or "", source)) end
  local arguments = { ... }
  return guarded(function() run(unpack(arguments)) end)
end

-- What may follow a %. Each gives whether it went well, or nil if it needs another line.
local commands = {}

--- Compiles typed code, and hands it to `use`.
---@param source string
---@param use fun(run: function)
---@return boolean? ok Nil if it is unfinished
function Session:with_code(source, use)
  local run, problem, unfinished = self.variables:compile(source, CHUNK_NAME)
  if run then
    return guarded(function() use(run) end)
  end
  if not unfinished then return complain(hints.added_to(problem or "", source)) end
end

--- The wall time of some runs, with any GPU's work, and the last one's results.
---@param run function
---@param count integer
---@return number seconds
---@return table? results
local function time(run, count)
  local start, results = clock(), nil
  for _ = 1, count do
    results = run()
  end
  for device in pairs(require("luagrad.internal.convert").devices) do
    lg.cuda.synchronize(device)
  end
  return clock() - start, results
end

---@param self repl.Session
---@param source string
---@return boolean?
function commands.time(self, source)
  return self:with_code(source, function(run)
    local processor = os.clock()
    local wall, results = time(run, 1)
    local used = os.clock() - processor
    print_results(results)
    print(terminal.paint("faint", ("%s (CPU %s)"):format(units.time(wall), units.time(used))))
  end)
end

---@param self repl.Session
---@param source string
---@return boolean?
function commands.timeit(self, source)
  return self:with_code(source, function(run)
    local count, times = 1, {}
    -- The first run may trace or compile.
    time(run, 1)
    while time(run, count) < ROUND_SECONDS do
      count = 2 * count
    end
    for round = 1, ROUNDS do
      times[round] = time(run, count) / count
    end
    table.sort(times)
    local median = units.time(times[(ROUNDS + 1) / 2])
    print(("%s a run (the median of %d rounds of %d)"):format(median, ROUNDS, count))
  end)
end

---@param self repl.Session
---@param source string
---@return boolean?
function commands.profile(self, source)
  return self:with_code(source, function(run) print((lg.profile(run))) end)
end

---@param self repl.Session
---@param path string
---@return boolean?
function commands.run(self, path)
  if path == "" then return complain("%run needs the name of a file") end
  return self:run_file(select(2, path:match("^([\"'])(.*)%1$")) or path)
end

---@param self repl.Session
---@return boolean?
function commands.who(self)
  return guarded(function() self:list_variables() end)
end

function Session:list_variables()
  local rows = {}
  for name, value in pairs(self.variables:defined()) do
    rows[#rows + 1] = { name, show.summary(value) }
  end
  table.sort(rows, function(a, b) return a[1] < b[1] end)
  print(#rows > 0 and table.concat(terminal.align(rows, "<<"), "\n") or "no variables yet")
end

--- Acts on one input: Lua, a question or a command.
---@private
---@param input string
---@return boolean? ok Nil if it is unfinished
function Session:evaluate(input)
  local line = input:match("^%s*(.*%S)") or ""
  local topic = line:match("^%?+%s*(.*)$") or line:match("^([%w_.:%[%]]+)%?+$")
  local word = line:find("^%l+$") and type(self.variables:find(line)) == "nil" and line
  if word == "exit" or word == "quit" then os.exit(exit_status(), true) end
  if topic or word == "help" then
    local help = require("luagrad.repl.help")
    return guarded(function()
      print(help.answer(topic or "", function(path) return self.variables:find(path) end))
    end)
  end
  local name, rest = line:match("^%%(%w*)%s*(.*)$")
  if not name then
    return self:with_code(input:gsub("^=", ""), function(run) print_results(run()) end)
  end
  if not commands[name] then
    return complain(("there is no %%%s; ? lists the commands"):format(name))
  end
  return commands[name](self, rest)
end

---@param prompts boolean
---@return repl.Reader
local function plain_reader(prompts)
  local function read(_, prompt)
    io.stdout:write(prompts and prompt or "")
    io.stdout:flush()
    if prompts and system.read_edited_line then return system.read_edited_line() end
    local line, _, code = io.stdin:read("*l")
    if code == terminal.INTERRUPTED then return false end
    return line and (line:gsub("^\239\187\191", ""):gsub("\r$", ""))
  end
  return { read = read, peek = function() end, discard = function() end }
end

---@private
---@return repl.Reader
function Session:open_reader()
  if not terminal.is_open_on(io.stdin) then return plain_reader(false) end
  print(
    ("luagrad %s. lg and nn are loaded; ? gives help, %s leaves."):format(
      lg.version,
      system.END_OF_INPUT
    )
  )
  if system.read_edited_line then return plain_reader(true) end
  local ok, editor = pcall(
    require("luagrad.repl.editor").new,
    function(before) return require("luagrad.repl.completion")(self.variables, commands, before) end
  )
  if ok then return editor end
  complain("no line editing: " .. tostring(editor):match("cannot load.*"))
  return plain_reader(true)
end

--- Goes on until the input ends.
---@return integer status
function Session:loop()
  local reader, pending = self:open_reader(), nil
  while true do
    local line =
      reader:read(terminal.paint("blue", pending and "..>" or "lg>") .. " ", pending ~= nil)
    if line == nil and not pending then return exit_status() end
    if line == nil then complain("the input ended in an unfinished statement") end
    local input = line and (pending and pending .. "\n" .. line or line)
    pending = nil
    if input then
      local ok = nil
      if not syntax.continues(reader:peek() or "") then ok = self:evaluate(input) end
      if ok == nil then pending = input end
      if ok == false then reader:discard() end
    end
  end
end

return Session
