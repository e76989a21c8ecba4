-- The collectives and their derivatives, in a world of any size.
local helper = dofile("spec/helper.lua")
local lg = require("luagrad")
local distributed, holds, raises = lg.distributed, helper.holds, helper.raises

distributed.init()
local rank, size = distributed.rank(), distributed.size()
local device = helper.device == "cpu" and "cpu" or distributed.local_device()
local total = size * (size + 1) / 2
local function tensor(list, dtype) return lg.tensor(list, { device = device, dtype = dtype }) end
local function each_rank(f)
  local rows = {}
  for r = 1, size do
    rows[r] = f(r)
  end
  return rows
end

-- Every dtype, in one tree, with views, a shared tensor, an empty one and other values.
local DTYPES =
  { "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64" }
local shared = tensor(rank)
local tree = { name = "kept", twice = { shared, shared }, empty = lg.zeros({ 0, 2 }):to(device) }
for _, dtype in ipairs(DTYPES) do
  tree[dtype] = tensor({ { rank, 2 }, { 3 * rank, 0 } }, dtype):t()
end
tree.bool = tensor({ rank == size, false, true })
local sums, rows = distributed.all_reduce(tree), distributed.all_gather(tree)
local last = distributed.broadcast(tree, size)
for _, dtype in ipairs(DTYPES) do
  assert(sums[dtype].dtype == dtype and rows[dtype].dtype == dtype and last[dtype].dtype == dtype)
  holds(sums[dtype], { total, 3 * total, 2 * size, 0 }, 0)
  holds(rows[dtype], each_rank(function(r) return { r, 3 * r, 2, 0 } end), 0)
  holds(last[dtype], { size, 3 * size, 2, 0 }, 0)
  holds(tree[dtype], { rank, 3 * rank, 2, 0 }, 0)
end
holds(sums.bool, { true, false, true })
holds(rows.bool, each_rank(function(r) return { r == size, false, true } end))
assert(sums.name == "kept" and sums.twice[1] == sums.twice[2] and sums.twice[1] ~= shared)
assert(tostring(rows.empty.shape) == ("{%d, 0, 2}"):format(size))
holds(rows.twice[1], each_rank(function(r) return r end))
holds(distributed.broadcast(shared), 1)
assert(next(distributed.all_reduce({})) == nil)

-- Integers wrap, as + does, and halves add up in float32.
holds(distributed.all_reduce(tensor(200, "uint8")), 200 * size % 256)
holds(distributed.all_reduce(tensor(2 ^ 53, "int64") + 1) - size * 2 ^ 53, size, 0)
holds(distributed.all_reduce(tensor(rank == 1 and 256 or 1, "bfloat16")), size == 3 and 258 or 256)

-- Derivatives. Rank r's loss is weighted by r, and the gradient is that of all the losses' sum.
local x = tensor({ 1, 2 }) * rank
local function squares(v) return (distributed.all_reduce(v) ^ 2):sum() * rank end
local function cubes(v) return (distributed.all_gather(v) ^ 3):sum() * rank end
for _, wrap in ipairs({ function(f) return f end, lg.compile }) do
  holds(wrap(lg.grad(squares))(x), { 2 * total ^ 2, 4 * total ^ 2 })
  holds(wrap(lg.grad(cubes))(x), 3 * total * x * x)
  holds(lg.grad(wrap(cubes))(x), 3 * total * x * x)
end
holds(lg.grad(lg.checkpoint(cubes))(x), 3 * total * x * x)
holds(lg.grad(rank == 1 and lg.compile(cubes) or cubes)(x), 3 * total * x * x)
holds(lg.grad(function(v) return lg.grad(cubes)(v):sum() end)(x), 6 * total * x)
holds(select(2, lg.jvp(distributed.all_reduce, x, x)), { total, 2 * total })
holds(lg.vmap(distributed.all_reduce)(x), { total, 2 * total })
holds(lg.vmap(distributed.all_gather)(x), distributed.all_gather(x):t())

local leaf = x:clone()
leaf.requires_grad = true
local pair = distributed.all_reduce({ leaf, x })
assert(not pair[2].requires_grad and not distributed.broadcast(leaf).requires_grad)
pair[1]:sum():backward()
holds(leaf.grad, { size, size })

-- A graph keeps a collective whose result it does not use, and does not fold one of constants.
local calls = lg.compile(function(v)
  distributed.all_reduce(v)
  distributed.barrier()
  return distributed.all_reduce(tensor(rank)) + v:sum()
end)
for _ = 1, 4 do
  if rank == 1 then
    holds(calls(x), total + 3)
  else
    distributed.all_reduce(x)
    distributed.barrier()
    holds(distributed.all_reduce(tensor(rank)), total)
  end
end

raises(function() distributed.broadcast(x, 0) end, "broadcast", "counting starts at 1")
raises(function() distributed.broadcast(x, size + 1) end, "out of range")
raises(function() distributed.all_reduce(3) end, "lg.tensor")
raises(function() distributed.init({ timeout = 0 }) end, "above 0")

-- Every rank hears of a disagreement, and they go on in step.
if size > 1 then
  local odd = rank == size
  local function disagree(f, ...)
    raises(f, "collectives.lua:", "ranks disagree", "rank " .. size, ...)
  end
  disagree(function() distributed.all_reduce(odd and tensor({ 1, 2, 3 }) or x) end, "{2}", "{3}")
  disagree(function() distributed.all_reduce(odd and tensor({}) or x) end)
  disagree(function() distributed.all_reduce(odd and { a = x } or { b = x }) end)
  disagree(function() distributed.broadcast(x, odd and 2 or 1) end)
  disagree(
    function() (odd and distributed.all_gather or distributed.all_reduce)(x) end,
    "all_gather"
  )
  local function either(reduce)
    local first, second = reduce(leaf), reduce(leaf * 2)
    lg.sum(odd and first or second):backward()
  end
  for _, run in ipairs({ either, lg.compile(either) }) do
    for _, reduce in ipairs({ distributed.all_reduce, lg.compile(distributed.all_reduce) }) do
      disagree(function() run(reduce) end, "different collectives")
    end
  end
  holds(distributed.all_reduce(x), { total, 2 * total })
end

-- Tensors that straddle the pieces in which a long message is sent.
if device == "cpu" then
  local long = { lg.range(1, 2 ^ 21 - 3), lg.range(1, 2 ^ 20 + 7), lg.range(1, 5) }
  local own = lg.tree_map(function(v) return v * rank end, long)
  sums, rows, last =
    distributed.all_reduce(own), distributed.all_gather(own), distributed.broadcast(own, size)
  for i, v in ipairs(long) do
    assert(lg.equal(sums[i], v * total) and lg.equal(last[i], v * size))
    assert(lg.equal(rows[i], lg.stack(each_rank(function(r) return v * r end), 1)))
  end
end
print("all checks passed")
