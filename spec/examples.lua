-- Runs an example as a user would, and gives all that it printed, and its status if it failed.
local process = require("spec.robust.support.process")

-- Training often still converges when gradients pile up, so the output would not show that.
local INSIST_ON_ZERO_GRAD = [[
  local optim = require("luagrad").optim
  for _, name in ipairs({ "Adam", "AdamW", "LBFGS", "SGD" }) do
    local make = optim[name]
    optim[name] = function(...)
      local optimizer, was_cleared = make(...), false
      local zero_grad, step = optimizer.zero_grad, optimizer.step
      rawset(optimizer, "zero_grad", function(self) was_cleared = true zero_grad(self) end)
      rawset(optimizer, "step", function(...)
        step(...)
        was_cleared = not assert(was_cleared, "a step without zero_grad")
      end)
      return optimizer
    end
  end]]

return function(command, ...)
  local start = ("%s -e %s examples/"):format(arg[-1], process.quote(INSIST_ON_ZERO_GRAD))
  local pipe = assert(io.popen(start .. command:format(...) .. " 2>&1 || echo status $?"))
  local output = pipe:read("*a")
  pipe:close()
  return output
end
