-- The luagrad command.
local hints = require("luagrad.internal.hints")

local USAGE = [=[
usage: luagrad [options] [script [arguments]]
       luagrad doctor
       luagrad ship [--target TARGET]... [--cc COMPILER] folder script [arguments]

With no script, starts the REPL. All code runs with lg and nn loaded.

  -e CODE        Run CODE; may be repeated
  -i             Start the REPL afterwards, with the top-level locals of what ran
  -              Read the script from standard input
  --             End the options
  -h, --help     Show this
  -v, --version  Show the version
  doctor         Show what this machine has, and how to get what it lacks
  ship           Run the script, and build its kernels into the folder, for lg.use_kernels.
                 A target is such as x86_64-windows, arm64-linux or x86_64-linux-avx2
]=]

---@class repl.Request
---@field chunks string[]
---@field interactive? boolean
---@field script? integer Its place among the arguments
---@field shipment? repl.Shipment
---@field only? "help"|"version"|"doctor"

local ONLY = { ["-h"] = "help", ["--help"] = "help", ["-v"] = "version", ["--version"] = "version" }

---@param words string[]
---@return repl.Request?
---@return string? problem
local function parse(words)
  local request, i = { chunks = {} }, 1
  if words[1] == "doctor" and words[2] then return nil, "doctor takes no arguments" end
  if words[1] == "doctor" then return { chunks = {}, only = "doctor" } end
  if words[1] == "ship" then
    local shipment, problem = require("luagrad.repl.ship").parse(words)
    return shipment and { chunks = {}, shipment = shipment, script = shipment.script }, problem
  end
  while words[i] and words[i]:find("^%-.") do
    local word = words[i]
    i = i + 1
    if word == "--" then break end
    if ONLY[word] then
      request.only = ONLY[word]
    elseif word == "-i" then
      request.interactive = true
    elseif word == "-e" and words[i] then
      request.chunks[#request.chunks + 1], i = words[i], i + 1
    else
      return nil, word == "-e" and "-e needs code" or "unknown option " .. word
    end
  end
  request.script = words[i] and i
  return request
end

--- The message, and the user's own part of the stack.
---@param problem any
---@return string
local function with_traceback(problem)
  local errors, frames = require("luagrad.internal.errors"), {}
  for level = 2, 40 do
    local frame = debug.getinfo(level, "Sl")
    if not frame or frame.source:find("repl[/\\]command%.lua$") then break end
    if frame.currentline > 0 and not errors.is_ours(frame.source) then
      frames[#frames + 1] = ("\n  from %s:%d"):format(frame.short_src, frame.currentline)
    end
  end
  local message = type(problem) == "string" and hints.added_to(problem)
    or require("luagrad.repl.show").value(problem)
  return message .. (#frames > 1 and table.concat(frames) or "")
end

---@param arguments string[]
---@param source? string
---@param name string The chunk's name, or why there is no source
---@return boolean ok
local function run(arguments, source, name)
  local ok, chunk, problem = false, nil, name --[[@as string?]]
  if source then
    chunk, problem = loadstring(source, name)
    problem = problem and hints.added_to(problem, source)
  end
  if chunk then
    ok, problem = xpcall(chunk, with_traceback, unpack(arguments))
  end
  io.stdout:flush()
  if not ok then io.stderr:write("luagrad: ", problem or "", "\n") end
  return ok
end

---@param request repl.Request
---@param script? string
---@param arguments string[]
---@return integer status
local function converse(request, script, arguments)
  local session = require("luagrad.repl.session").new()
  for _, code in ipairs(request.chunks) do
    session:run(code, "=(command line)")
  end
  if script then session:run_file(script ~= "-" and script or nil, unpack(arguments)) end
  return session:loop()
end

---@param words string[] From 1, what followed the command's name
---@return integer status
return function(words)
  local request, problem = parse(words)
  if not request then
    io.stderr:write("luagrad: ", problem or "", "; see luagrad --help\n")
    return 2
  end
  if request.only == "help" then return io.write(USAGE) and 0 or 1 end
  local lg = require("luagrad")
  if request.only == "version" then return io.write("luagrad ", lg.version, "\n") and 0 or 1 end
  if request.only == "doctor" then return require("luagrad.repl.doctor")() end

  local script = words[request.script]
  local arguments = { unpack(words, (request.script or #words) + 1) }
  rawset(_G, "arg", { [-1] = words[0], [0] = script, unpack(arguments) })
  rawset(_G, "lg", lg)
  rawset(_G, "nn", lg.nn)
  if request.interactive or not script and #request.chunks == 0 then
    return converse(request, script, arguments)
  end
  for _, code in ipairs(request.chunks) do
    if not run({}, code, "=(command line)") then return 1 end
  end
  if not script then return 0 end
  local read = require("luagrad.repl.script").read
  local function run_script() return run(arguments, read(script ~= "-" and script or nil)) end
  if request.shipment then return require("luagrad.repl.ship").run(request.shipment, run_script) end
  return run_script() and 0 or 1
end
