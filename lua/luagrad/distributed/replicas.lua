-- Makes every rank's optimizer, and the models that it trains, a copy of rank 1's.
local collectives = require("luagrad.distributed.collectives")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local names = require("luagrad.optim.names")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")
local write = require("luagrad.nn.state").write

--- Every rank's text.
---@param text string
---@return string[]
local function gather_texts(text)
  local lengths = collectives.all_gather(lg.tensor(#text, { dtype = "int64" })):totable()
  local bytes, texts = {}, {}
  for i = 1, math.max(unpack(lengths)) do
    bytes[i] = text:byte(i) or 0
  end
  local rows = collectives.all_gather(lg.tensor(bytes, { dtype = "uint8" })):totable()
  for rank, row in ipairs(rows) do
    for i = 1, lengths[rank] do
      row[i] = string.char(row[i])
    end
    texts[rank] = table.concat(row, "", 1, lengths[rank])
  end
  return texts
end

--- Every rank raises the same error if the lists differ.
---@param tensors luagrad.Tensor[]
---@param labels? string[] For those that are not the optimizer's parameters
local function check_alike(tensors, labels)
  local lines = {}
  for i, p in ipairs(tensors) do
    local note = labels and (" (%q)"):format(labels[i]) or p.requires_grad and "" or ", frozen"
    lines[i] = ("%s %s on %s%s\n"):format(p.dtype, p.shape, p.device:match("%a+"), note)
  end
  local texts = gather_texts(table.concat(lines))
  for rank = 2, world.size do
    local first, other, position = texts[1]:gmatch("(.-)\n"), texts[rank]:gmatch("(.-)\n"), 0
    while texts[rank] ~= texts[1] do
      local expected, found = first() or "missing", other() or "missing"
      position = position + 1
      if found ~= expected then
        local text = "the ranks have different models: %s %d is %s in rank 1, and %s in rank %d"
        fail(text, labels and "untrained tensor" or "parameter", position, expected, found, rank)
      end
    end
  end
end

--- Rank 1's tree, which should be small.
---@param value table
---@return table
local function tree_of_first(value) return lg.decode(gather_texts(lg.encode(value))[1]) end

---@type fun(x: luagrad.Tensor)
local copy_from_first = define.op(
  "data_parallel",
  function(x) write(x:detach(), collectives.broadcast(x)) end
)

--- One at a time, so that no second copy of them is held.
---@param tensors luagrad.Tensor[]
local function copy_all(tensors)
  for _, x in ipairs(tensors) do
    modes.no_grad(copy_from_first, x)
  end
end

--- The parameters in rank 1's order. A loop over `pairs` lists them in another in each process.
---@param parameters luagrad.Tensor[]
---@param own string[] Their names
---@return luagrad.Tensor[]
local function in_common_order(parameters, own)
  local first, ordered = tree_of_first({ names = own }).names, {}
  -- check_alike reports this, in every rank.
  if #first ~= #own then return parameters end
  for i, position in ipairs(names.match(first, own)) do
    ordered[position] = parameters[i]
  end
  return ordered
end

--- Rank 1 may have other state than the rest, as when it alone has loaded a checkpoint.
---@param optimizer any
---@param state table Its state_dict
local function copy_state(optimizer, state)
  local own, forms, tensors = tree.leaves(state), {}, {}
  local outline = tree.map(state, function(x)
    forms[#forms + 1] = { shape = { unpack(x.shape) }, dtype = x.dtype }
    return lg.zeros(0)
  end)
  local first = tree_of_first({ outline = outline, forms = forms })
  local device = optimizer:parameters()[1].device
  for i = 1, world.rank == 1 and 0 or #own do
    handle.drop(own[i])
  end
  for i, form in ipairs(first.forms) do
    tensors[i] = world.rank == 1 and own[i]:to(device)
      or lg.zeros(form.shape, { dtype = form.dtype, device = device })
  end
  copy_all(tensors)
  if world.rank > 1 then optimizer:load_state_dict(tree.rebuild(first.outline, tensors)) end
end
copy_state = define.op("data_parallel", copy_state)

--- The modules that listed the parameters, and those of their tensors that nothing trains.
---@param parameters luagrad.Tensor[]
---@return luagrad.Module[] models
---@return luagrad.Tensor[] tensors
---@return string[] names
local function find_models(parameters)
  -- So that no rank finds a module that another has already collected.
  collectgarbage()
  local models, tensors, labels, seen = {}, {}, {}, {}
  for _, p in ipairs(parameters) do
    local model = members.roots[p]
    if model and not seen[model] then
      models[#models + 1], seen[model] = model, true
    end
    seen[handle.key(p)] = true
  end
  for _, model in ipairs(models) do
    for _, member in ipairs(members.sorted(model)) do
      local x = member.value
      if not x.requires_grad and not seen[handle.key(x)] then
        tensors[#tensors + 1], labels[#labels + 1], seen[handle.key(x)] = x, member.name, true
      end
    end
  end
  return models, tensors, labels
end

---@param optimizer any
---@return luagrad.Tensor[] parameters In an order that the ranks share
---@return luagrad.Module[] models
return function(optimizer)
  local parameters = optimizer:parameters()
  local state = (optimizer._groups or optimizer._names) and optimizer:state_dict()
  if state then parameters = in_common_order(parameters, state.names) end
  check_alike(parameters)
  local models, untrained, labels = find_models(parameters)
  check_alike(untrained, labels)
  if state then copy_state(optimizer, state) end
  copy_all(parameters)
  copy_all(untrained)
  return parameters, models
end
