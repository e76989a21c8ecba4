-- Takes each call that a doc comment's example makes, and spoils one argument at a time.
local examples = require("spec.robust.support.examples")
local is_clear = require("spec.robust.support.is_clear")
local mistakes = require("spec.robust.support.mistakes")
local process = require("spec.robust.support.process")

local SECONDS_A_CALL = 5
local TAKE_ANYTHING = { is_tensor = true, keep = true }
-- Examples make their inputs with these, whose own examples are enough.
local MAKERS = { tensor = true, ones = true, zeros = true, randn = true, range = true }

-- What has no name, and so no doc comment.
local SYNTAX = {
  path = "a tensor's syntax",
  "local x = lg.ones(3, 4) print(x[2], x[{ 2, { 1, 3, step = 2 } }], x[x:gt(0)])",
  "local x, i = lg.ones(3, 4), lg.randint(1, 3, { 2 }) print(x[i], x[{ i, i }])",
  "local x, i = lg.ones(3, 4), lg.randint(1, 3, { 2 }) x[2], x[i], x[x:gt(0)] = 5, x[1], 2",
  "local x = lg.ones(3, 4) x[{ {}, { 1, 2 } }] = { 1, 2 }",
  "local x = lg.ones(3) x.requires_grad, x.grad = true, x * 2",
  "local x = lg.ones(3) print(x + x, x - 1, x / 2, x ^ 2, x % 2)",
}

local LINE = "arguments_spec.lua:" .. debug.getinfo(1, "l").currentline + 1 .. ": "
local function call(f, arguments) return (f(unpack(arguments, 1, arguments.n))) end

-- What is wrong with a call's outcome, if anything. The example's own functions may raise anything.
local function judge(ok, message, must_fail)
  if ok then return must_fail and "no error" end
  return not (is_clear(message, LINE) or tostring(message):find("^example:")) and tostring(message)
end

local function spoil(right, faults)
  local is_strict = right.is_named and not TAKE_ANYTHING[right.name]
  mistakes.each(right.arguments, function(arguments, mistake, must_fail)
    local what = ("%s, %s"):format(right.name, mistake)
    process.attempt(what, SECONDS_A_CALL)
    local ok, message = pcall(call, right.f, arguments)
    if ok and right.name == "to_dlpack" then message.deleter(message) end
    local fault = judge(ok, message, must_fail and is_strict)
    local kind = fault and right.name .. fault:gsub("%b()", ""):sub(1, 90)
    if fault and not faults[kind] then
      faults[kind], faults[#faults + 1] = true, what .. ": " .. fault
    end
    return not ok and tostring(message) or nil
  end)
end

local function spoil_all(file)
  local faults, done = {}, {}
  for _, code in ipairs(file) do
    process.attempt(code, 60)
    for _, right in ipairs(examples.calls(code)) do
      local is_field = right.name:find("^__.*index") and file ~= SYNTAX
      local is_maker = MAKERS[right.name] and file.path ~= "ops/make"
      if not (done[right.f] or is_field or is_maker or right.name == "(for generator)") then
        spoil(right, faults)
      end
      done[right.f] = true
    end
  end
  if faults[1] then error(table.concat(faults, "\n"), 0) end
end

describe("wrong arguments", function()
  local files = examples.by_file()

  for _, file in ipairs({ SYNTAX, unpack(files) }) do
    it("are errors at the caller's line in " .. file.path, function()
      process.isolated(function() spoil_all(file) end)
    end)
  end

  it("reach every public function, since each has an example", function()
    local used, missing, names = {}, {}, examples.public_names()
    for _, file in ipairs(files) do
      for name in table.concat(file):gmatch("[.:]([%w_]+)[({,]") do
        used[name] = true
      end
    end
    for _, name in ipairs(names) do
      if not used[name:match("[%w_]+$")] then missing[#missing + 1] = name end
    end
    assert(#names > 400, "the API was not found")
    assert.same({}, missing)
  end)
end)
