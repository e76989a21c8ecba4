-- Fits a line to one column of a CSV file from its other columns of numbers, and tests it on a
-- fifth of the rows that it has not seen.
local USAGE = "usage: regression.lua --csv FILE [--target COLUMN] [--decimal .|,] [--skip N]"
local lg = require("luagrad")

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags = read_flags(USAGE, {})
local columns, names = lg.data.read_csv(flags.csv, { decimal = flags.decimal, skip = flags.skip })
local target = flags.target or names[#names]
assert(lg.is_tensor(columns[target]), ("there is no column of numbers named %s"):format(target))

local inputs, input_names = {}, {}
for _, name in ipairs(names) do
  if name ~= target and lg.is_tensor(columns[name]) and not columns[name]:isnan():all():item() then
    inputs[#inputs + 1], input_names[#inputs + 1] = columns[name], name
  end
end
assert(#inputs > 0, "there is no other column of numbers")
local x, y = lg.stack(inputs, 2), columns[target]:unsqueeze(2)
local complete = (x:sum(2) + y:sum(2)):isfinite()
x, y = x[complete], y[complete]
print(("%d rows, leaving out %d with blanks"):format(#x, #complete - #x))
assert(#x >= 10, "that is too few")

lg.seed(1)
local held_out = math.floor(#x / 5)
local test, train = unpack(lg.randperm(#x):split({ held_out, #x - held_out }, 1))

-- Columns of like size make the loss round, and so quick to descend.
local mean, spread, y_spread = x[train]:mean(1), x[train]:std(1), y[train]:std() + 1e-300
spread = lg.where(spread:gt(0), spread, math.huge)
local line = lg.nn.Linear(#inputs, 1, { dtype = "float64" })
local function predict(rows) return line((rows - mean) / spread) * y_spread + y[train]:mean() end

local optimizer =
  lg.optim.LBFGS(line:parameters(), { max_iter = 200, line_search_fn = "strong_wolfe" })
optimizer:step(function()
  optimizer:zero_grad()
  local loss = lg.mse_loss(predict(x[train]), y[train]) / y_spread ^ 2
  loss:backward()
  return loss
end)

print(("%s = %.5g"):format(target, predict(lg.zeros_like(mean)):item()))
for i, slope in ipairs((line.weight[1] * y_spread / spread):totable()) do
  print(("  %+.5g * %s"):format(slope, input_names[i]))
end
local miss = lg.mse_loss(predict(x[test]), y[test]):sqrt():item()
print(("held-out error %.4g, against a spread of %.4g"):format(miss, y_spread:item()))
