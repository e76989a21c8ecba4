-- What to write in place of a name or a form that users bring from Python and from Torch7.
local hints = {}

-- stylua: ignore
local NAMES = {
  arange = "lg.range", manual_seed = "lg.seed", manualSeed = "lg.seed", Tensor = "lg.tensor",
  torch = "lg", np = "lg", F = "lg", len = "#x", help = "?name", dir = "?name",
  view = "x:reshape", tolist = "x:totable", numpy = "x:totable", dim = "x.ndim",
  nElement = "x:numel", mm = "x:matmul", bmm = "x:matmul", cmul = "a * b",
  float = 'x:to("float32")', double = 'x:to("float64")', half = 'x:to("float16")',
  long = 'x:to("int64")', cuda = 'x:to("cuda")', cpu = 'x:to("cpu")',
  requires_grad_ = "x.requires_grad = true", evaluate = "model:eval",
  CrossEntropyLoss = "lg.cross_entropy", CrossEntropyCriterion = "lg.cross_entropy",
  MSELoss = "lg.mse_loss", MSECriterion = "lg.mse_loss", Module = "nn.module",
  SpatialConvolution = "nn.Conv2d", DataLoader = "lg.data.batches",
}

-- Patterns in code that does not compile.
local FORMS = {
  { "!=", "~=, or a:ne(b) for tensors" },
  { "[-+*/]=", "x = x + y, or x:add_(y) in place" },
  { "%*%*", "a ^ b" },
  { "@", "a:matmul(b)" },
  { "%[[^%]]*:[^%]%(]*%]", "x[{ {}, { first, last } }]" },
  { "%([^{)]-[%w_] ?=[^=]", "options in a last table, as in x:sum(1, { keepdim = true })" },
}

---@param name string
---@return string?
function hints.for_name(name)
  local ours = NAMES[name]
  return ours and ("for %s, write %s"):format(name, ours)
end

--- An error's message, and any hint.
---@param message string
---@param source? string The code, if it did not compile
---@return string
function hints.added_to(message, source)
  local hint = hints.for_name(message:match("'([%w_]+)' %(a nil value%)$") or "")
  local code = (source or ""):gsub("([\"']).-%1", ""):gsub("%-%-[^\n]*", "")
  for _, form in ipairs(not code:find("\n") and FORMS or {}) do
    hint = hint or code:find(form[1]) and "write " .. form[2]
  end
  return hint and message .. "\n  hint: " .. hint or message
end

return hints
