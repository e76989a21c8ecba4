-- The examples in the doc comments, which between them call every public function.
local lg = require("luagrad")
local process = require("spec.robust.support.process")

local examples = {}

local SOURCE = "=example"

-- A list of { path, code... }, for each file of the package that has examples.
function examples.by_file()
  local generated = package.searchpath("luagrad.internal.elementwise", package.path)
  local files = {}
  for path in (process.run("find lua -name '*.lua' | sort") .. generated):gmatch("[^\n]+") do
    local file = { path = path:gsub("\\", "/"):match("luagrad/([%w_/]+)%.lua$") }
    for code in process.read(path):gmatch("%-%-%- ```lua\n(.-)%-%-%- ```\n") do
      file[#file + 1] = ("\n" .. code):gsub("\n%s*%-%-%- ?", "\n")
    end
    files[#files + 1] = file[1] and file or nil
  end
  return files
end

-- The dotted name of every function that users can reach from `lg` or from a tensor.
function examples.public_names()
  require("spec.helper").load_everything()
  local names = {}
  local function walk(prefix, module)
    for name, value in pairs(module) do
      if type(value) == "function" and not name:find("^_") then
        names[#names + 1] = prefix .. name
      end
      if type(value) == "table" and not name:find("^_") then walk(prefix .. name .. ".", value) end
    end
  end
  walk("lg.", lg)
  walk("x:", require("luagrad.internal.handle").methods)
  return names
end

-- A silent print, and a pcall whose call is the example's own.
local PCALL = [[local function print() end local function pcall(f, ...)
  return _G.pcall(function(...) return _G.select(1, f(...)) end, ...)
end ]]

function examples.run(code)
  local globals = setmetatable({ lg = lg, nn = lg.nn }, { __index = _G })
  setfenv(assert(loadstring(PCALL .. code, SOURCE)), globals)()
end

local function arguments_at(level)
  local arguments = { n = debug.getinfo(level, "u").nparams }
  for i = 1, arguments.n do
    arguments[i] = select(2, debug.getlocal(level, i))
  end
  for i = 1, math.huge do
    local name, value = debug.getlocal(level, -i)
    if not name then break end
    arguments.n = arguments.n + 1
    arguments[arguments.n] = value
  end
  while arguments.n > 0 and type(arguments[arguments.n]) == "nil" do
    arguments.n = arguments.n - 1
  end
  return arguments
end

-- A metamethod's first argument cannot be wrong, so it becomes part of the function.
local function bind_self(call)
  local f, self = call.f, call.arguments[1]
  local metatable = type(self) == "table" and getmetatable(self)
  if not (call.name:find("^__") or metatable and metatable.__call == f) then return call end
  return {
    f = function(...) return f(self, ...) end,
    name = call.name,
    is_named = lg.is_tensor(self) and call.name ~= "__index",
    arguments = { n = call.arguments.n - 1, unpack(call.arguments, 2, call.arguments.n) },
  }
end

local function is_example(level)
  local frame = debug.getinfo(level + 1, "S")
  return frame and frame.source == SOURCE
end

-- Runs an example, and gives its calls into the package, each as { f, name, arguments }.
function examples.calls(code)
  local calls, entered, in_example = {}, nil, false
  -- A tail call also seems to come from the example, and arguments are not in place until the
  -- function's first line.
  local function on_event(event)
    if event == "call" then
      local callee = in_example and is_example(3) and debug.getinfo(2, "Sfn")
      -- A traced function calls hooks too, which are no part of the API.
      if callee and callee.source:find("luagrad") and not callee.source:find("/tracing/") then
        entered, in_example =
          {
            f = callee.func,
            name = callee.name or "?",
            is_named = callee.namewhat == "field" or callee.namewhat == "method",
          }, false
      end
    elseif entered then
      entered.arguments = arguments_at(3)
      calls[#calls + 1], entered = entered, nil
    else
      in_example = is_example(event == "line" and 2 or 3)
    end
  end
  local hook = { debug.gethook() }
  jit.flush()
  debug.sethook(on_event, "crl")
  local ok, problem = pcall(examples.run, code)
  debug.sethook(type(hook[1]) == "function" and hook[1] or nil, hook[2], hook[3])
  if not ok then error(problem, 0) end
  for i, call in ipairs(calls) do
    calls[i] = bind_self(call)
  end
  return calls
end

return examples
