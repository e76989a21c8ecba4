local ffi = require("ffi")
local io_support = require("spec.io.support")
local lg = require("luagrad")

local support = {}

--- The bytes of C values, in this machine's order.
function support.bytes(ctype, ...)
  local array = ffi.new(ctype .. "[?]", select("#", ...), { ... })
  return ffi.string(array, ffi.sizeof(array))
end

function support.chunk(name, body, size)
  return name .. support.bytes("uint32_t", size or #body) .. body .. ("\0"):rep(#body % 2)
end

--- A WAV file. `format` has a code, channels and bits, and perhaps a rate, a size and chunks.
function support.wav(format, frames)
  local code, channels, bits = unpack(format)
  local rate, frame = format.rate or 8000, channels * bits / 8
  local fields = support.bytes("uint16_t", format.is_extensible and 0xfffe or code, channels)
    .. support.bytes("uint32_t", rate, rate * frame)
    .. support.bytes("uint16_t", frame, bits)
    .. (
      format.is_extensible and support.bytes("uint16_t", 22, bits, 0, 0, code) .. ("?"):rep(14)
      or ""
    )
  local chunks = support.chunk("fmt ", fields) .. (format.more or "")
  return support.chunk("RIFF", "WAVE" .. chunks .. support.chunk("data", frames, format.size))
end

--- Every batch of a pass, as plain values.
function support.listed(source, options)
  local pass, found = lg.data.batches(source, options), {}
  for i = 1, pass.count do
    found[i] = io_support.plain({ pass() })
  end
  assert(pass() == nil)
  return found
end

--- The first value of every sample of a pass, in order.
function support.visited(source, options)
  local found = {}
  for x in lg.data.batches(source, options) do
    found[#found + 1] = x
  end
  return lg.cat(found)
end

return support
