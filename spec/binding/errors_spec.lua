local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local raises = helper.raises

local function here() return ("errors_spec.lua:%d: "):format(debug.getinfo(2, "l").currentline) end

describe("an error", function()
  local x = lg.ones(2, 3)

  it("has the caller's line, the public op and the values at fault", function()
    raises(function() x:matmul(x) end, here() .. "matmul: ", "{2, 3}")
    raises(function() local _ = x + lg.ones(4) end, here() .. "add: ", "{2, 3}", "{4}")
    raises(function() x:sum(3) end, here() .. "sum: ", "3")
    raises(function() x:cumprod(0) end, here() .. "cumprod: ", "counting starts at 1")
    raises(function() x:to("flaot32") end, here() .. "to: ", "flaot32")
    raises(function() x:add(x:to("meta")) end, here() .. "add: ", "cpu", "meta")
    raises(function() x:item() end, here() .. "item: ", "{2, 3}")
  end)

  it("names the op that was called, not one inside it or around it", function()
    raises(function() x:index_select(1, { 3 }) end, here() .. "index_select: ")
    raises(function() lg.no_grad(lg.matmul, x, x) end, here() .. "matmul: ")
    raises(function() lg.grad(lg.exp)(x) end, here() .. "grad: ", "{2, 3}")
  end)

  it("explains the wrong number of arguments", function()
    raises(function() lg.exp(x, x) end, here() .. "exp: ", "1 argument")
    raises(function() lg.maximum(x) end, here() .. "maximum: ", "missing")
    raises(function() x.sum() end, here() .. "sum: ", "colon")
  end)

  it("passes through a mode or a transform as it is", function()
    local thrown = {}
    local function throw() error(thrown) end
    for _, call in ipairs({ lg.no_grad, lg.scope, lg.detect_anomaly, lg.vjp, lg.tree_map }) do
      assert.equal(thrown, select(2, pcall(call, throw, x)))
    end
  end)
end)

describe("wrong arguments", function()
  -- These take any value, would change what later specs see, or give what must be deleted.
  local SKIPPED = {
    share = true,
    use_kernels = true,
    is_tensor = true,
    set_threads = true,
    save = true,
    load = true,
    make_folder = true,
    metrics_log = true,
    to_dlpack = true,
  }
  local cyclic, dropped = {}, nil
  cyclic[1] = cyclic
  lg.scope(function() dropped = lg.ones(2, 2) end)

  local function wrong_values()
    -- stylua: ignore
    return {
      "text", true, 0, -7, 0.5, 0 / 0, math.huge, 2 ^ 62, type, ffi.new("int[1]"),
      {}, { 0 }, { 2 ^ 62, 2 ^ 62 }, { {}, 1 }, { odd = 1 }, cyclic, dropped, { dropped },
      lg.zeros(0), lg.tensor(true), lg.ones(2, 2),
      lg.ones({ 2, 2 }, { device = "meta" }), lg.ones({ 2 }, { dtype = "int64" }),
    }
  end

  local function names()
    local found = {}
    require("spec.helper").load_everything()
    for name, f in pairs(lg) do
      if type(f) == "function" and not SKIPPED[name] then found[#found + 1] = name end
    end
    table.sort(found)
    return found
  end

  it("give an error at the caller's line from every public function, or a result", function()
    local faults, values, matrix = {}, wrong_values(), lg.ones(2, 2)
    local function try(name, ...)
      local line, ok, message = here(), pcall(function(...) lg[name](...) end, ...)
      -- A function that was given `type` may pass on that one's own error.
      local is_clear = ok
        or type(message) == "string"
          and (message:find(line, 1, true) or rawequal(..., type))
          and not message:find("attempt to")
      if not is_clear then faults[name] = faults[name] or tostring(message) end
    end
    for _, name in ipairs(names()) do
      try(name)
      for i = 1, #values do
        local value = values[i]
        try(name, value)
        try(name, value, value)
        try(name, matrix, value)
        try(name, matrix, 1, value)
        try(name, matrix, matrix, value)
      end
    end
    assert.same({}, faults)
  end)

  it("are never accepted in place of the first tensor", function()
    local accepted, tensor = {}, lg.ones(1)
    for _, name in ipairs(names()) do
      for _, value in ipairs({ "text", cyclic, dropped, type }) do
        if tensor[name] and pcall(lg[name], value) then accepted[#accepted + 1] = name end
      end
    end
    assert.same({}, accepted)
  end)
end)
