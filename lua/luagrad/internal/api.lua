-- The table that users get, apart from init.lua so that the modules which fill it can also call it.

--- A list of sizes. It prints as `{3, 4}`, and `==` compares two of them.
---@alias luagrad.Shape integer[]
---@alias luagrad.Operand luagrad.Tensor|number|boolean|ffi.cdata*
--- A function, or a table that is called like one, such as a model.
---@alias luagrad.Callable any
--- A tensor, or tables of them nested to any depth.
---@alias luagrad.Tree any
---@alias luagrad.Dtype "bool"|"uint8"|"int8"|"int16"|"int32"|"int64"|string
---| "float16"|"bfloat16"|"float32"|"float64"|"complex64"|"complex128"

--- Functions that are also methods: `lg.exp(x)` is `x:exp()`.
---@class luagrad.Ops
--- Functions that are not methods.
---@class luagrad.Functions
--- Methods that are not functions.
---@class luagrad.Methods

--- An array of up to 16 dimensions. `x[i]` is a view, and `x[{ 2, {}, { first, last } }]` takes one
--- entry for each dimension; both can be assigned to. `+ - * / ^ %` are elementwise, and every op
--- that takes a tensor first is also a method.
---@class luagrad.Tensor: luagrad.Ops, luagrad.Methods
---@field shape luagrad.Shape The size of each dimension
---@field dtype luagrad.Dtype The type of the elements, such as "float32", "int64" or "bool"
---@field device string "cpu", "cuda" or "cuda:N"
---@field ndim integer The number of dimensions
---@field grad luagrad.Tensor Nil until a backward pass reaches this leaf
---@field requires_grad boolean Whether ops on it are recorded for a backward pass. Writable
---@field _pointer any
---@field [integer|table] luagrad.Tensor|any
---@operator add(luagrad.Operand): luagrad.Tensor
---@operator sub(luagrad.Operand): luagrad.Tensor
---@operator mul(luagrad.Operand): luagrad.Tensor
---@operator div(luagrad.Operand): luagrad.Tensor
---@operator pow(luagrad.Operand): luagrad.Tensor
---@operator mod(luagrad.Operand): luagrad.Tensor
---@operator unm: luagrad.Tensor
---@operator len: integer
---@operator concat(any): string

--- Tensors and derivatives of any order: `require("luagrad")`.
---@class luagrad: luagrad.Ops, luagrad.Functions
local lg = {}
return lg
