-- Making complex tensors, and taking them apart.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")

require("luagrad.internal.state").has_complex = true

---@class luagrad.Ops
local ops = {}
---@class luagrad.Functions
local functions = {}

--- `real + imag * i`, after broadcasting: complex128 from float64 parts, and otherwise complex64.
--- ```lua
--- print(lg.complex(lg.tensor({ 1, 2 }), 0.5) * lg.complex(0, 1))
--- ```
---@param real luagrad.Operand
---@param imag luagrad.Operand
---@return luagrad.Tensor
function functions.complex(real, imag) return engine.complex(real, imag) end

local real_of_polar = fused("polar", "abs angle", "abs * cos(angle)")
local imag_of_polar = fused("polar", "abs angle", "abs * sin(angle)")

--- The complex numbers with these absolute values, and these angles in radians.
--- ```lua
--- print(lg.polar(2, lg.tensor({ 0, math.pi / 2 })))
--- ```
---@param abs luagrad.Operand
---@param angle luagrad.Operand
---@return luagrad.Tensor
function functions.polar(abs, angle)
  if
    check.is_complex(check.operand(abs, "abs")) or check.is_complex(check.operand(angle, "angle"))
  then
    fail("abs and angle must be real, not complex")
  end
  return engine.complex(real_of_polar(abs, angle), imag_of_polar(abs, angle))
end

--- Whether the dtype of `x` is complex64 or complex128.
--- ```lua
--- print(lg.complex(1, 2):is_complex(), lg.ones(2):is_complex())
--- ```
---@param x luagrad.Tensor
---@return boolean
function ops.is_complex(x) return check.is_complex(check.tensor(x, "x")) end

--- A view of the real parts. A real tensor is its own.
--- ```lua
--- print(lg.complex(3, 4):real())
--- ```
---@param z luagrad.Tensor
---@return luagrad.Tensor
function ops.real(z) return engine.real(z) end

--- A view of the imaginary parts of a complex tensor.
--- ```lua
--- print(lg.complex(3, 4):imag())
--- ```
---@param z luagrad.Tensor
---@return luagrad.Tensor
function ops.imag(z) return engine.imag(z) end

--- The complex conjugates, in new memory. A real tensor is its own.
--- ```lua
--- print(lg.complex(3, 4):conj())
--- ```
---@param z luagrad.Tensor
---@return luagrad.Tensor
function ops.conj(z) return engine.conj(z) end

local angle_of_real = fused("angle", "x", "where(x != x, x, where(x < 0, pi, 0))")

--- The angle from the positive real axis, in radians from -pi to pi.
--- ```lua
--- print(lg.complex(0, 1):angle(), lg.tensor({ -2, 2 }):angle())
--- ```
---@param z luagrad.Tensor
---@return luagrad.Tensor
function ops.angle(z)
  if not check.is_complex(check.tensor(z, "z")) then return angle_of_real(z) end
  local parts = engine.view_as_real(z):unbind(-1)
  return parts[2]:atan2(parts[1])
end

--- A real view of a complex tensor, with the two parts along a new last dimension.
--- ```lua
--- print(lg.complex(lg.tensor({ 1, 2 }), 5):view_as_real())
--- ```
---@param z luagrad.Tensor
---@return luagrad.Tensor
function ops.view_as_real(z) return engine.view_as_real(z) end

--- A complex view of float32 or float64 pairs along the last dimension. Like `reshape`, it copies
--- if the strides force it.
--- ```lua
--- print(lg.tensor({ { 1, 5 }, { 2, 5 } }):view_as_complex())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.view_as_complex(x) return engine.view_as_complex(x) end

--- The dot product of the conjugate of the vector `a` with the vector `b`.
--- ```lua
--- local z = lg.complex(lg.tensor({ 3 }), 4); print(z:vdot(z))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
function ops.vdot(a, b) return engine.conj(check.tensor(a, "a")):dot(check.tensor(b, "b")) end

define.ops(ops)
define.functions(functions)
