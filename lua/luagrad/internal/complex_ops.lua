-- The public ops that take complex tensors. Any other refuses them, since a composite that was
-- written for real numbers may run on complex ones and be wrong, as a sum of squares would.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")

local NAMES = [[
  complex polar is_complex real imag conj angle view_as_real view_as_complex vdot stft istft

  tensor full zeros_like ones_like full_like rand_like randn_like is_tensor item totable numel size
  is_contiguous equal allclose to detach clone contiguous from_pointer to_dlpack save encode watch
  copy_ fill_ zero_ add_ sub_ mul_ div_

  add sub mul div neg pow square reciprocal abs sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
  sigmoid sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
  eq ne isnan isinf isfinite logical_and logical_or logical_xor logical_not where masked_fill

  sum mean prod cumsum cumprod linear_scan var std norm count_nonzero any all diff trace
  matmul linear outer dot cross kron tensordot einsum addmm baddbmm

  reshape expand permute transpose t unsqueeze squeeze narrow select flatten unflatten movedim flip
  roll tile repeat_interleave pad cat stack meshgrid split chunk unbind tril triu diagonal
  diag_embed diag index_select gather scatter scatter_add index_add nonzero masked_select
  masked_scatter as_strided unfold pad_sequence
]]

local complex_ops = { names = {} }
for name in NAMES:gmatch("%S+") do
  complex_ops.names[name] = true
end

---@param value any
local function refuse_value(value)
  if not check.is_complex(value) then return end
  fail("not defined for complex numbers; take real, imag, abs or view_as_real")
end

--- Raises if an argument is complex, or is a table that holds something complex.
---@param ... any
function complex_ops.refuse(...)
  for i = 1, select("#", ...) do
    local argument = select(i, ...)
    refuse_value(argument)
    if type(argument) == "table" then
      for _, value in pairs(argument) do
        refuse_value(value)
      end
    end
  end
end

return complex_ops
