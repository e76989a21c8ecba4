-- A compiled function follows Lua state as the plain one does.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local nn, same, tensor = lg.nn, support.same, support.tensor

local CALLS = 12

--- `make` gives a function, a change to make before some calls, and what to look at after each.
local function observe(make, wrap)
  lg.seed(1)
  math.randomseed(1)
  local f, change, look = make()
  local seen = {}
  f = wrap(f)
  for call = 1, CALLS do
    local argument = change and call % 4 == 0 and change(call) or nil
    local results = { f(tensor({ call, 2 }), argument) }
    seen[call] = lg.tree_map(lg.clone, { results, look and { look() } })
  end
  return seen
end

--- Checks that it is right, and how many graphs it took, which is 0 if it runs eagerly.
local function agrees(name, graphs, make)
  it(name, function()
    local count, actual
    local warnings = support.warnings(function()
      actual = observe(make, function(f)
        f, count = support.counted(f)
        return f
      end)
    end)
    same(actual, observe(make, function(f) return f end))
    assert.equal(graphs, count())
    assert.equal(graphs == 0 and 1 or 0, #warnings, warnings[1])
  end)
end

describe("a compiled function follows", function()
  agrees("an upvalue", 4, function()
    local scale = 2
    return function(x) return x / scale end, function(call) scale = call end
  end)

  agrees("a global", 4, function()
    local globals = { scale = 2 }
    local f = setfenv(assert(loadstring("return ... * scale")), globals)
    return f, function(call) globals.scale = call end
  end)

  agrees("a new table of globals", 4, function()
    local f = assert(loadstring("local x = ... return (function() return x * scale end)()"))
    return setfenv(f, { scale = 2 }), function(call) setfenv(f, { scale = call }) end
  end)

  agrees("the dtype of a tensor that no op meets", 2, function()
    local layer = nn.Linear(1, 1):to(helper.device)
    return function() return lg.zeros_like(layer.weight) end, function() layer:to("float64") end
  end)

  agrees("a field deep in a table, through a function that it calls", 4, function()
    local settings = { loss = { weights = { 1, 2 } } }
    local function weight(i) return settings.loss.weights[i] end
    return function(x) return x * weight(2) end, function(call) settings.loss.weights[2] = call end
  end)

  agrees("no field that it does not read, nor the tables on the way", 1, function()
    local settings = { inner = { scale = 2 }, losses = {} }
    return function(x) return x * settings.inner.scale end, function(call)
      settings = { inner = { scale = 2, other = call }, losses = { call } }
    end
  end)

  agrees("a field that was absent, and then inherited", 4, function()
    local settings = {}
    return function(x) return x * (settings.scale or 1) end, function(call)
      setmetatable(settings, { __index = { scale = call } })
    end
  end)

  agrees("a method that is replaced", 2, function()
    local Class = { apply = function(_, x) return x + 1 end }
    local object = setmetatable({}, { __index = function(_, key) return Class[key] end })
    return function(x) return object:apply(x) end, function()
      function Class.apply(_, x) return -x end
    end
  end)

  agrees("the metamethods of the user's numbers", 4, function()
    local Dual, bias = {}, 0
    function Dual.__add(a, b) return setmetatable({ value = a.value + b.value + bias }, Dual) end
    function Dual.__unm(a) return setmetatable({ value = -a.value }, Dual) end
    function Dual.__call(a, k) return a.value * k end
    return function(x)
      local a = setmetatable({ value = x }, Dual)
      return (-(a + a))(2)
    end, function(call) bias = call end
  end)

  local LISTS = {
    ["its length"] = function(x, list) return x * #list end,
    ["ipairs"] = function(x, list)
      for _, k in ipairs(list) do
        x = x * k
      end
      return x
    end,
    ["pairs"] = function(x, list)
      for i, k in pairs(list) do
        x = x + i * k
      end
      return x
    end,
    ["unpack"] = function(x, list) return x * math.max(unpack(list)) end,
    ["table.concat"] = function(x, list) return x, table.concat(list, " ") end,
    ["an op"] = function(x, list) return x:sum() * tensor(list) end,
    ["an op, inside a new table"] = function(x, list) return x:sum() * tensor({ list }) end,
  }
  for name, use in pairs(LISTS) do
    agrees("a list that grows, read by " .. name, 4, function()
      local list = { 1 }
      return function(x) return use(x, list) end, function(call) list[#list + 1] = call end
    end)
  end

  agrees("a key that changes", 2, function()
    local scales, key = { a = 2, b = 3 }, "a"
    return function(x) return x * scales[key] end, function() key = "b" end
  end)

  agrees("an index in a table", 2, function()
    local index = { { 1, 1 } }
    return function(x) return x[index] end, function() index[1][2] = 2 end
  end)

  agrees("only what it reads of an argument", 2, function()
    return function(x, options) return x * (options and options.scale or 1) end, function(call)
      return { scale = 3, call = call, unused = lg.zeros(call) }
    end
  end)

  agrees("a closure that is made for each call", 2, function()
    return function(x, g) return g and g(x) or x end, function()
      local scale = 2
      return function(x) return x * scale end
    end
  end)

  agrees("a module's field, through an op", 2, function()
    local norm = nn.LayerNorm(2):to(helper.device):requires_grad_(false)
    return function(x) return norm(x) end, function() norm.eps = 0.5 end
  end)

  agrees("a layer that is replaced", 2, function()
    local model = nn.Sequential({ nn.Tanh() })
    return function(x) return model(x) end, function() model[1] = nn.Sigmoid() end
  end)

  agrees("a rebound tensor, as an input", 2, function()
    local parts = { tensor({ 1 }), tensor({ 2 }) }
    return function(x) return x + lg.cat(parts) end, function(call) parts[2] = tensor({ call }) end
  end)

  agrees("a new model and optimizer", 4, function()
    local model, optimizer
    local function renew()
      model = nn.Linear(2, 1):to(helper.device)
      optimizer = lg.optim.SGD(model:parameters(), { lr = 0.01, momentum = 0.5 })
    end
    renew()
    return function(x)
      optimizer:zero_grad()
      model(x):square():sum():backward()
      optimizer:step()
    end,
      renew,
      function() return model:state_dict() end
  end)

  agrees("a value that a transform's function reads", 4, function()
    local power = 2
    local slope = lg.grad(lg.checkpoint(function(x) return (x ^ power):sum() end))
    return function(x) return slope(x) end, function(call) power = call / 4 + 2 end
  end)

  agrees("a value that a gradient rule reads", 4, function()
    local gain = 2
    local op = lg.custom_op({ forward = lg.clone, backward = function(g) return g * gain end })
    return lg.grad(function(x) return op(x):sum() end), function(call) gain = call end
  end)

  agrees("a value that a compiled function inside it reads", 4, function()
    local scale = 2
    local inner = lg.compile(function(x) return x * scale end)
    inner(tensor({ 1, 2 }))
    return function(x) return inner(x) + 1 end, function(call) scale = call end
  end)

  agrees("a value that a graph inside it reads", 4, function()
    local scale = 2
    local graph = lg.trace(function(x) return x * scale end, support.blank(2))
    return function(x) return graph(x) + 1 end, function(call) scale = call end
  end)

  agrees("a tensor's flag that no op meets", 2, function()
    local w = tensor({ 1 }, true)
    return function(x) return w.requires_grad and x * 2 or x * 3 end, function()
      w.requires_grad = false
    end
  end)

  agrees("a table that is keyed by its argument", 2, function()
    local a, b = tensor({ 1 }), tensor({ 2 })
    local scales, chosen = { [a] = 2, [b] = 3 }, { a }
    return function(x) return x * scales[chosen[1]] end, function() chosen[1] = b end
  end)

  agrees("whether two tables are one", 2, function()
    local a, b = {}, {}
    return function(x) return a == b and x * 2 or x * 3 end, function() b = a end
  end)

  agrees("a value through jumps, closures in loops and lists of results", 4, function()
    local last = 1
    local function pass(...) return ... end
    return function(x, ...)
      if last == 1 then return pass(pass(x, last), pass(...)) end
      local counters = {}
      for i = 1, last do
        if i == 6 then break end
        counters[#counters + 1] = function(...)
          i = i + 1
          return i, ...
        end
      end
      repeat
        local n = counters[1]()
      until n > last
      return x * math.max(counters[#counters](pass(1, 2))), { counters[1](pass("a", "b")) }
    end, function(call) last = call end
  end)

  agrees("a method that the user has given to strings", 4, function()
    rawset(string, "size", string.len)
    finally(function() rawset(string, "size", nil) end)
    return function(x) return x * ("abc"):size() end, function(call)
      rawset(string, "size", function() return call end)
    end
  end)

  agrees("a sign of zero", 2, function()
    local zero = 0
    return function(x) return x / zero end, function() zero = -1 / math.huge end
  end)
end)

describe("a compiled function repeats", function()
  agrees("an assignment of a tensor", 2, function()
    local total = tensor({ 0, 0 })
    return function(x) total = total + x end, nil, function() return total end
  end)

  agrees("a new table of state", 2, function()
    local state = { h = tensor({ 0, 0 }), c = tensor({ 1, 1 }) }
    return function(x)
      state = { h = state.c:tanh() + x, c = state.h }
      state.itself = { state.h }
      return state.h
    end,
      nil,
      function() return state end
  end)

  agrees("a count, and a step at every third", 4, function()
    local w, count = tensor({ 0, 0 }, true), 0
    local optimizer = lg.optim.SGD({ w }, { lr = 1 })
    return function(x)
      (w * x):sum():backward()
      count = count + 1
      if count % 3 == 0 then
        optimizer:step()
        optimizer:zero_grad()
      end
      return count
    end,
      nil,
      function() return w:detach(), count end
  end)

  for name, append in pairs({
    ["#"] = function(list, x) list[#list + 1] = x end,
    ["table.insert"] = table.insert,
  }) do
    agrees("an append by " .. name, 2, function()
      local log = { losses = {} }
      return function(x) append(log.losses, x:sum()) end, nil, function() return log end
    end)
  end

  agrees("a count that goes through math, and into tables that it makes", 2, function()
    local count, log = 0, {}
    return function(x)
      count = count + 1
      local entry = { step = count, epoch = math.floor(count / 5), total = x:sum() }
      log[#log + 1] = entry
      return { math.max(entry.step, 4), lowest = math.min(count, 7) }
    end,
      nil,
      function() return log end
  end)

  for name, use in pairs({
    ["an op"] = function(x, t) return x:sum() * tensor(t) end,
    ["table.sort"] = function(x, t) return x * (table.sort(t) or t[1]) end,
    ["table.remove"] = function(x, t) return x * table.remove(t, 1) end,
    ["a loop"] = function(x, t)
      return (lg.scan(function(y) return y * t[1] end, x, nil, { length = 2 }))
    end,
  }) do
    agrees("a number in a table that it makes, which reaches " .. name, 4, function()
      local number = 20
      return function(x) return use(x, { number, 15 }) end, function(call) number = call end
    end)
  end

  for name, case in pairs({
    ["a schedule"] = { 3, lg.optim.schedule.warmup(lg.optim.schedule.cosine(0.1, 20), 4) },
    ["a formula"] = { 2, function(step) return math.min(step ^ -0.5, step / 8) / 10 end },
    ["the rate before"] = { 2, function(_, optimizer) return optimizer.lr * 0.9 end },
  }) do
    agrees("a rate that it takes from " .. name, case[1], function()
      local a, b, step = tensor({ 0, 1 }, true), tensor({ 2, 3 }, true), 0
      local groups = { { params = { a } }, { params = { b }, lr_scale = 0.5 } }
      local optimizer = lg.optim.Adam(groups, { lr = 0.1 })
      return function(x)
        step = step + 1
        optimizer.lr = case[2](step, optimizer)
        optimizer:zero_grad();
        (a * b * x):sum():backward()
        optimizer:step()
        return optimizer.lr
      end,
        nil,
        function() return a:detach(), b:detach(), optimizer.groups[2].lr end
    end)
  end

  it("the refusal of a rate that has become negative", function()
    local optimizer = lg.optim.SGD({ tensor({ 1 }, true) })
    local f = lg.compile(function(rate) optimizer.lr = rate end)
    for rate = 3, 1, -1 do
      f(rate)
    end
    helper.raises(function() f(-1) end, "the rate")
    assert.equal(1, optimizer.lr)
  end)

  agrees("a write to a table that is sometimes the one it reads", 2, function()
    local from, to = { k = 2 }, {}
    return function(x)
      to.k = 5
      return x * from.k
    end, function()
      from = { k = 2 }
      to = from
    end, function() return to end
  end)

  agrees("a parameter that it makes once, with its gradient", 1, function()
    local w
    return function(x)
      w = w or tensor({ 1, 2 }, true);
      (w * x):sum():backward()
    end,
      nil,
      function() return w.grad end
  end)

  agrees("a cache that it fills once", 2, function()
    local cache = {}
    return function(x)
      cache[#x] = cache[#x] or lg.ones_like(x):cumsum(1)
      return x * cache[#x]
    end,
      nil,
      function() return cache end
  end)

  agrees("a module's new field", 1, function()
    local Keeper = nn.module("Keeper")
    function Keeper:forward(x)
      self.last = x:exp()
      return x
    end
    local keeper = Keeper()
    keeper.last = tensor(0)
    return keeper, nil, function() return keeper.last end
  end)

  agrees("a rotation of a list", 3, function()
    local queue = { "a", "b", "c" }
    return function() table.insert(queue, table.remove(queue, 1)) end,
      nil,
      function() return queue end
  end)

  it("its writes to the locals of a loop that the JIT compiler has taken in", function()
    local total, count, scale, one = tensor(0), 0, 1, tensor(1)
    local f = lg.compile(function(x)
      total, count = total + x * scale, count + 1
    end)
    for i = 1, 3000 do
      scale = i > 2000 and 3 or 1
      f(one)
      assert(count == i)
    end
    helper.holds(total, 5000)
  end)

  it("a return of the very table that it was given, or that it made twice", function()
    local f = lg.compile(function(t)
      local made = {}
      made.itself = made
      return t, made, made
    end)
    for _ = 1, 2 do
      local given = {}
      local t, a, b = f(given)
      assert.is_true(t == given and a == b and a.itself == a)
    end
  end)

  it("nothing after an error that the plain function would not leave", function()
    local total, should_fail = tensor({ 1 }), true
    local f = lg.compile(function(x)
      total = total + x
      if should_fail then error("stop") end
    end)
    helper.raises(function() f(tensor({ 2 })) end, "guards_spec.lua", "stop")
    helper.holds(total, { 3 })
    should_fail = false
    f(tensor({ 2 }))
    helper.holds(total, { 5 })
  end)
end)

describe("a compiled function runs eagerly, with one warning, if it uses", function()
  agrees("math.random", 0, function()
    return function(x) return x + math.random() end
  end)

  agrees("a file", 0, function()
    local file = assert(io.tmpfile())
    return function(x) return file:write("x") and x end, nil, function() return file:seek() end
  end)

  agrees("a coroutine", 0, function()
    local w = tensor({ 1 })
    return function(x)
      return x + coroutine.wrap(function() return w * 2 end)()
    end, function(call) w:fill_(call) end
  end)

  agrees("FFI data", 0, function()
    local numbers = require("ffi").new("double[1]")
    return function(x) return x + numbers[0] end, function(call) numbers[0] = call end
  end)

  agrees("a tensor's value, even under pcall", 0, function()
    local count = 0
    return function(x)
      count = count + 1
      return pcall(x.item, x:sum())
    end,
      nil,
      function() return count end
  end)

  agrees("a tensor's text", 0, function()
    return function(x) return ("%s"):format(x) end
  end)

  agrees("batches", 0, function()
    local next_batch = lg.data.batches({ lg.range(1, CALLS):to(helper.device) })
    return function(x) return x * next_batch() end
  end)

  agrees("a closure that outlives it", 0, function()
    local get
    return function(x)
      local y = x * 2
      get = function() return y end
    end,
      nil,
      function() return get() end
  end)

  it("a yield", function()
    local f = coroutine.wrap(lg.compile(function(x) return x * coroutine.yield(x + 1) end))
    helper.holds(f(tensor(2)), 3)
    helper.holds(f(5), 10)
  end)

  it("a value only at some calls, and is compiled for the rest", function()
    local count, logged = 0, {}
    local f, graphs = support.counted(function(x)
      count = count + 1
      if count % 10 == 0 then logged[#logged + 1] = x:item() end
      return x * 2
    end)
    local warnings = support.warnings(function()
      for i = 1, 30 do
        helper.holds(f(tensor(i)), 2 * i)
      end
    end)
    assert.same({ { 10, 20, 30 }, 30, 2, 1 }, { logged, count, graphs(), #warnings })
  end)

  it("ever new lengths, though a few dozen each get a trace", function()
    local f, graphs = support.counted(function(x, length) return x:sum() / length end)
    local function warnings_up_to(last)
      return #support.warnings(function()
        for length = 1, last do
          helper.holds(f(lg.ones({ length }, { device = helper.device }), length), 1)
        end
      end)
    end
    assert.same({ 0, 0, 48 }, { warnings_up_to(48), warnings_up_to(48), graphs() })
    assert.equal(1, warnings_up_to(200))
    assert.is_true(graphs() < 70)
  end)

  it("a number that anneals, until it settles", function()
    local temperature, x = 1, tensor({ 1 })
    local f, graphs = support.counted(function(a) return a / temperature end)
    local warnings = support.warnings(function()
      for i = 1, 2000 do
        temperature = i
        helper.holds(f(x), { 1 / i })
      end
      assert.equal(8, graphs())
      for _ = 1, 1000 do
        f(x)
      end
    end)
    assert.equal(9, graphs())
    assert.equal(1, #warnings)
    assert.matches("guards_spec.lua:%d+: warning: compile: temperature is 9, not 8", warnings[1])
  end)
end)

describe("Traces.find", function()
  local Traces = require("luagrad.internal.traces")

  local function call(f, ...) return f(...) end
  local function run(cache, f, ...)
    local trace = assert(Traces.find(cache, call, f, ...))
    local _, results = trace:run(true)
    trace:forget_leaves()
    return trace:finish(results), trace
  end

  local function scaler(k, w)
    return function(x) return x.a * k + w end
  end

  it("guards a closure by its code and its upvalues", function()
    local cache, traces = {}, {}
    for i, k in ipairs({ 2, 2, 2, 3, 2 }) do
      local y, trace = run(cache, scaler(k, tensor(i)), { a = tensor({ 1 }) })
      helper.holds(y, { k + i })
      traces[i] = trace
    end
    assert.is_true(traces[2] == traces[3] and traces[3] == traces[5] and traces[3] ~= traces[4])
    helper.holds(run(cache, scaler(2, tensor(1)), { a = tensor({ 1, 2 }) }), { 3, 5 })
  end)

  it("says why a function must run eagerly, and leaves no effect", function()
    local count = 0
    assert.same({ nil, "it calls math.random" }, { Traces.find({}, function() math.random() end) })
    assert.same({ nil, "it changes count" }, { Traces.find({}, function() count = count + 1 end) })
    assert.equal(0, count)
  end)
end)
