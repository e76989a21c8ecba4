local catalogue = require("luagrad.repl.catalogue")
local lg = require("luagrad")
local support = require("spec.repl.support")

--- Every name that a user can reach from `lg` and from a tensor, as the running code has them.
local function public_names()
  local names = {}
  require("spec.helper").load_everything()
  local function walk(prefix, module)
    for key, value in pairs(module) do
      if not key:find("^_") then
        names[#names + 1] = prefix .. key
        if type(value) == "table" then walk(prefix .. key .. ".", value) end
      end
    end
  end
  walk("lg.", lg)
  for key, method in pairs(require("luagrad.internal.handle").methods) do
    if method ~= lg[key] then names[#names + 1] = "Tensor:" .. key end
  end

  local optimizer = lg.optim.SGD(lg.nn.Linear(1, 1):parameters())
  for class, object in pairs({
    Module = lg.nn.ReLU(),
    Optimizer = optimizer,
    LBFGS = lg.optim.LBFGS(lg.nn.Linear(1, 1):parameters()),
    GradScaler = lg.optim.GradScaler(),
    Graph = lg.trace(lg.exp, lg.ones(1)),
    Figure = lg.plot({ 1 }),
  }) do
    local holder = object
    while getmetatable(holder) do
      local index = rawget(getmetatable(holder), "__index")
      holder = type(index) == "table" and index or getmetatable(holder)
      for key, value in pairs(holder) do
        local is_method = type(value) == "function" and not key:find("^_") and key ~= "forward"
        names[#names + 1] = is_method and class .. ":" .. key or nil
      end
    end
  end
  return names
end

describe("help", function()
  it("covers every public name", function()
    local missing = {}
    for _, name in ipairs(public_names()) do
      missing[#missing + 1] = not catalogue.by_name[name] and name or nil
    end
    table.sort(missing)
    assert.same({}, missing)
  end)

  it("gives each a meaning, and each function an example", function()
    local lacking = {}
    for _, topic in ipairs(catalogue.topics) do
      local is_whole = topic.text ~= "" and (topic.example or not topic.usage:find("^[%w_.:]+%("))
      lacking[#lacking + 1] = not is_whole and topic.name or nil
    end
    assert.same({}, lacking)
  end)

  it("has examples that run", function()
    local folder, chunks = support.new_folder(), {}
    finally(function() support.remove(folder) end)
    for _, topic in ipairs(catalogue.topics) do
      chunks[#chunks + 1] = topic.example and ("try(%q, %q)\n"):format(topic.name, topic.example)
    end
    support.write(folder .. "/examples.lua", [[
      local function try(name, source)
        local globals = setmetatable({}, { __index = _G })
        local ok, problem = pcall(function() assert(load(source, "=example", "t", globals))() end)
        if not ok then print("FAILED", name, problem) end
      end
    ]] .. table.concat(chunks))
    local output, status =
      support.shell(("cd %s && %s examples.lua"):format(folder, support.COMMAND))
    assert.equal(0, status, output)
    assert.equal(
      "",
      (output:gsub("[^\n]*\n?", function(line) return line:find("FAILED") and line or "" end))
    )
  end)
end)
