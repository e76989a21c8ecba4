-- Newton's method on Rosenbrock's function, whose minimum is at (1, 1).
local lg = require("luagrad")

local function rosenbrock(p) return (1 - p[1]) ^ 2 + 100 * (p[2] - p[1] ^ 2) ^ 2 end
local value_and_gradient, hessian = lg.value_and_grad(rosenbrock), lg.hessian(rosenbrock)

local p = lg.tensor({ -1.2, 1 }, { dtype = "float64" })
for step = 0, 20 do
  local value, gradient = value_and_gradient(p)
  print(
    ("step %d  at (%.6f, %.6f)  value %.3e"):format(step, p[1]:item(), p[2]:item(), value:item())
  )
  if gradient:norm():item() < 1e-10 then break end
  p = p - lg.linalg.solve(hessian(p), gradient)
end
