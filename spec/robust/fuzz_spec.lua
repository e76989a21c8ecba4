-- A short, seeded round for each parser. `make fuzz` goes on for minutes.
local round = require("spec.robust.fuzz.round")

describe("damaged input", function()
  for name, target in pairs(require("spec.robust.fuzz.targets")) do
    it(
      "is read or clearly refused by the parser of " .. name,
      function() round(target, 1, target.max_inputs or 1000) end
    )
  end
end)
