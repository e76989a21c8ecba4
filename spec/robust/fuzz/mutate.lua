-- Damages a string in one to four places.
local ffi = require("ffi")

local random = math.random

local function pick(list) return list[random(#list)] end

-- stylua: ignore
local EDGES = {
  0, 1, 2, -1, 16, 17, 127, 128, 255, 256, 65535, 2 ^ 24, 2 ^ 31 - 1, 2 ^ 31, -2 ^ 31, 2 ^ 32 - 1,
  2 ^ 32, 2 ^ 40, 2 ^ 53, 2 ^ 61, 2 ^ 62, -2 ^ 63,
}

local REPEATS = { 1, 1, 2, 17, 300, 2000 }

local function edge_bytes()
  local bytes = ffi.string(ffi.new("int64_t[1]", pick(EDGES)), pick({ 1, 2, 4, 4, 8, 8 }))
  return random(4) == 1 and bytes:reverse() or bytes
end

local function splice(text, at, length, new)
  return text:sub(1, at - 1) .. new .. text:sub(at + length)
end

local function piece(text)
  local at = random(#text + 1)
  return text:sub(at, at + random(2 ^ random(0, 6)) - 1)
end

-- Each takes the text, a place in it, the format's words and the other inputs.
local STEPS = {
  function(text, at) return splice(text, at, 1, string.char(random(0, 255))) end,
  function(text, at)
    return splice(text, at, 1, string.char(((text:byte(at) or 0) + random(-2, 2)) % 256))
  end,
  function(text, at)
    local bytes = edge_bytes()
    return splice(text, at, #bytes, bytes)
  end,
  function(text, at) return text:sub(1, at - 1) end,
  function(text, at) return splice(text, at, random(2 ^ random(0, 4)), "") end,
  function(text, at) return splice(text, at, 0, piece(text):rep(pick(REPEATS))) end,
  function(text, at, words) return splice(text, at, 0, pick(words)) end,
  function(text, at, words)
    local first, last = text:find("[%w_]+", at)
    return first and splice(text, first, last - first + 1, pick(words)) or text
  end,
  function(text, at)
    local first, last = text:find("%d+", at)
    return first and splice(text, first, last - first + 1, ("%.0f"):format(pick(EDGES))) or text
  end,
  function(text, at, _, others) return splice(text, at, random(0, 8), piece(pick(others))) end,
}

local LONGEST = 2 ^ 17

return function(inputs, words)
  local text = pick(inputs)
  for _ = 1, pick({ 1, 1, 1, 2, 2, 4 }) do
    text = pick(STEPS)(text, random(#text + 1), words, inputs)
  end
  return text:sub(1, LONGEST)
end
