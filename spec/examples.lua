-- Runs an example as a user would, and gives all that it printed, and its status if it failed.
local process = require("spec.robust.support.process")

-- Training often still converges when gradients pile up, or a model is tested in training mode, so
-- the output would show neither.
local CHECKS = [[
  local nn, optim = require("luagrad").nn, require("luagrad").optim
  local BatchNorm = getmetatable(nn.BatchNorm2d(1))
  local forward = BatchNorm.forward
  function BatchNorm:forward(x)
    local y = forward(self, x)
    assert(y.requires_grad or not self.training, "a test without eval")
    return y
  end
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
  local start = ("%s -e %s examples/"):format(arg[-1], process.quote(CHECKS))
  local pipe = assert(io.popen(start .. command:format(...) .. " 2>&1 || echo status $?"))
  local output = pipe:read("*a")
  pipe:close()
  return output
end
