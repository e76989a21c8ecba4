-- A module as text: its layers, and how many parameters each has.
local members = require("luagrad.nn.members")

---@param count integer
---@return string
local function with_commas(count)
  return (("%d"):format(count):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
end

---@param module luagrad.Module
---@return integer all
---@return integer frozen
local function count_parameters(module)
  local all, frozen = 0, 0
  for _, member in ipairs(members.distinct(module, "parameter")) do
    local count = member.value:numel()
    all, frozen = all + count, frozen + (member.value.requires_grad and 0 or count)
  end
  return all, frozen
end

--- List members are numbered from 1 here, as Lua code reaches them.
---@param member luagrad.Member
---@return string
local function lua_name(member)
  local name = ("." .. member.own_name):gsub(
    "%.(%d+)%f[.%z]",
    function(n) return ("[%d]"):format(n + 1) end
  )
  return (name:gsub("^%.", ""))
end

---@param root luagrad.Module
---@return string
return function(root)
  local rows, width = {}, 0
  local function add(prefix, module)
    local label = prefix .. module._class_name .. (module._arguments or "")
    rows[#rows + 1], width = { label, count_parameters(module) }, math.max(width, #label)
  end
  add("", root)
  for _, member in ipairs((select(2, members.find(root)))) do
    add(("  "):rep(member.depth) .. lua_name(member) .. " ", member.value)
  end

  local lines, digits = {}, #with_commas(rows[1][2])
  for i, row in ipairs(rows) do
    local label, all, frozen = unpack(row)
    lines[i] = label
    if all > 0 then
      local count = with_commas(all)
      lines[i] = label
        .. (" "):rep(width - #label + 2 + digits - #count)
        .. count
        .. (i > 1 and "" or all == 1 and " parameter" or " parameters")
        .. (frozen > 0 and (" (%s frozen)"):format(with_commas(frozen)) or "")
    end
  end
  return table.concat(lines, "\n")
end
