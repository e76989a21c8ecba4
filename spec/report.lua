-- A busted output handler: a line for each file, each failure and skip, then the totals.
return function()
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()
  local started, passed_before

  local function list(label, results)
    for _, result in ipairs(results) do
      local trace = result.trace
      print(("\n%s %s"):format(label, result.name))
      if trace then print(("  %s:%s"):format(trace.short_src or "?", trace.currentline or "?")) end
      if result.message then print("  " .. tostring(result.message):gsub("\n", "\n  ")) end
    end
  end

  busted.subscribe({ "file", "start" }, function()
    started, passed_before = busted.monotime(), handler.successesCount
    return nil, true
  end)

  busted.subscribe({ "file", "end" }, function(file)
    local passed = handler.successesCount - passed_before
    print(("%-52s %5d ok %6.1f s"):format(file.name, passed, busted.monotime() - started))
    io.stdout:flush()
    return nil, true
  end)

  busted.subscribe({ "suite", "end" }, function()
    list("SKIPPED", handler.pendings)
    list("FAILED", handler.failures)
    list("ERROR", handler.errors)
    local failed = handler.failuresCount + handler.errorsCount
    local skipped = handler.pendingsCount > 0 and (", %d skipped"):format(handler.pendingsCount)
    print(("\n%d passed, %d failed%s"):format(handler.successesCount, failed, skipped or ""))
    return nil, true
  end)

  return handler
end
