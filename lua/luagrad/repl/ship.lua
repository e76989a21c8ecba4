-- `luagrad ship`: runs a script, and builds the kernels that it used into a folder.
local engine = require("luagrad.internal.engine")

---@class repl.Shipment
---@field folder string
---@field targets table A list of names, which are also its keys
---@field compiler string Empty for each target's usual one
---@field script integer Its place among the arguments

local ship = {}

--- Adds the targets that `wanted` names, with an instruction set or for all of a processor's.
---@param targets table
---@param wanted string
---@return string? problem
local function add_targets(targets, wanted)
  local all, is_known = {}, false
  for name in function() return engine.target_name(#all) end do
    all[#all + 1] = name
    if name == wanted or name:match("^(.*)%-") == wanted then
      is_known = true
      if not targets[name] then
        targets[#targets + 1], targets[name] = name, true
      end
    end
  end
  if not is_known then
    return ("there is no target %s, but there are %s"):format(wanted, table.concat(all, ", "))
  end
end

---@param words string[] From 2, what followed "ship"
---@return repl.Shipment?
---@return string? problem
function ship.parse(words)
  local shipment, i = { targets = {}, compiler = "" }, 2
  while words[i] and words[i]:find("^%-.") do
    local option, value, problem = words[i], words[i + 1], nil
    if option ~= "--target" and option ~= "--cc" then
      problem = "unknown option " .. option
    elseif not value then
      problem = option .. " needs a value"
    elseif option == "--cc" then
      shipment.compiler = value
    else
      problem = add_targets(shipment.targets, value)
    end
    if problem then return nil, problem end
    i = i + 2
  end
  if not words[i + 1] then return nil, "ship needs a folder and a script" end
  if not shipment.targets[1] then
    local own = engine.own_target_name()
    if not own then return nil, "ship needs a --target on this processor" end
    add_targets(shipment.targets, own:match("^(.*)%-"))
  end
  shipment.folder, shipment.script = words[i], i + 1
  return shipment
end

---@param shipment repl.Shipment
---@return integer status
local function build(shipment)
  for _, target in ipairs(shipment.targets) do
    local ok, problem = pcall(engine.ship_kernels, shipment.folder, target, shipment.compiler)
    if not ok then
      local cause = tostring(problem):gsub("^.-ship_kernels: ", "")
      io.stderr:write(("luagrad: cannot ship for %s: %s\n"):format(target, cause))
      return 1
    end
    io.write(("Built the kernels for %s in %s\n"):format(target, shipment.folder))
  end
  return 0
end

--- Builds once the script has succeeded, whether it returns or calls `os.exit`.
---@param shipment repl.Shipment
---@param run_script fun(): boolean
---@return integer status
function ship.run(shipment, run_script)
  local exit = os.exit
  rawset(os, "exit", function(status, close)
    local has_succeeded = status == nil or status == true or status == 0
    exit(has_succeeded and build(shipment) or status, close)
  end)
  engine.collect_kernels()
  local ok = run_script()
  rawset(os, "exit", exit)
  return ok and build(shipment) or 1
end

return ship
