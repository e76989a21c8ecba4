-- One round of fuzzing, in a child process with caps on its memory and on each input's time.
local is_clear = require("spec.robust.support.is_clear")
local lg = require("luagrad")
local mutate = require("spec.robust.fuzz.mutate")
local process = require("spec.robust.support.process")

local SECONDS_AN_INPUT, MAX_KEPT = 5, 2000

local function shown(text)
  local escaped = text:gsub(
    '[%c"\\\128-\255]',
    function(byte) return ("\\%03d"):format(byte:byte()) end
  )
  return ('%d bytes: "%s"'):format(#text, escaped)
end

-- Tries `count` damaged inputs. One that ends in a new way is kept, to be damaged further.
local function fuzz(target, seed, count)
  math.randomseed(seed)
  local inputs, endings, accepted = target.samples(), {}, 0
  lg.empty_cache()
  local live = lg.memory().live
  for i = 1, count do
    local text = mutate(inputs, target.words)
    process.attempt(
      ("seed %d, input %d, %s"):format(seed, i, shown(text:sub(1, 900))),
      SECONDS_AN_INPUT
    )
    local ok, result = pcall(target.read, text)
    local passes, problem = is_clear(result, target.names), result
    if ok then
      accepted, passes, problem = accepted + 1, pcall(target.check, result)
    end
    if not passes then
      error(("seed %d: %s\nfor %s"):format(seed, problem, shown(text):sub(1, 2000)), 0)
    end
    local ending = ok and #text % 64
      or result:gsub('%b""', ""):gsub("%b''", ""):gsub("%A", ""):sub(1, 90)
    if not endings[ending] and #inputs < MAX_KEPT and #text < 2000 then
      endings[ending], inputs[#inputs + 1] = true, text
    end
  end
  assert(accepted > 0 and accepted < count, "the inputs were all accepted, or all refused")
  lg.empty_cache()
  lg.empty_cache()
  assert(lg.memory().live <= live + 1024, "tensors have leaked")
end

return function(target, seed, count)
  process.isolated(function() fuzz(target, seed, count) end)
end
