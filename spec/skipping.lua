-- Makes an output handler: spec/report.lua, after it has skipped what cannot apply on a system.
-- In `skips`, each reason lists files or folders, and parts of the names of single specs.
return function(skips)
  local function reason_for(name)
    for reason, parts in pairs(skips) do
      for _, part in ipairs(parts) do
        if name:find(part, 1, true) then return reason end
      end
    end
  end

  return function(options)
    local busted = require("busted")
    local handler = require("spec.report")(options)
    busted.subscribe({ "file", "start" }, function(file)
      local reason = reason_for((file.name:gsub("\\", "/")))
      if reason then
        getmetatable(file.run).__call = function() end
        handler.pendingsCount = handler.pendingsCount + 1
        table.insert(handler.pendings, { name = file.name .. ": " .. reason })
      end
      return nil, true
    end)
    busted.subscribe({ "test", "start" }, function(test)
      local reason = reason_for(handler.getFullName(test))
      if reason then test.run = function() test.env.pending(reason) end end
      return nil, true
    end)
    return handler
  end
end
