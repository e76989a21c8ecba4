-- Runs the example of every public function. Without busted, a forced collection takes little time.
local examples = require("spec.robust.support.examples")
local process = require("spec.robust.support.process")

local files = examples.by_file()
process.isolated(function()
  for _, file in ipairs(files) do
    for _, code in ipairs(file) do
      process.attempt(code, 120)
      examples.run(code)
    end
  end
  require("spec.robust.support.guest")(4)
end)
print(("The examples of %d files ran."):format(#files))
