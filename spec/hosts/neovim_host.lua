local process = require("spec.robust.support.process")
local support = require("spec.hosts.support")

local SESSION = [[
local notes = {}
function vim.notify(text) notes[#notes + 1] = text end
dofile("neovim.lua")
assert(not package.loaded.luagrad)
vim.cmd("Inside 0.1 0.2")
vim.cmd("Train")
assert(vim.wait(60000, function() return notes[2] ~= nil end))
vim.cmd("Inside 2 0")
io.write(table.concat(notes, "; "), "\n")
]]

describe("Neovim", function()
  it("runs the example from shipped kernels, and takes weights from a thread", function()
    support.with_examples(function(folder)
      process.write(folder .. "/session.lua", SESSION)
      local runtime = process.quote(support.root("neovim") .. "/usr/share/nvim/runtime")
      local arguments = "--clean --headless -c 'luafile session.lua' -c quit"
      local output =
        support.run("neovim", folder, "usr/bin/nvim", arguments, "VIMRUNTIME=" .. runtime)
      assert.equal("Inside: 1; Trained; Inside: 0\n", output)
    end)
  end)
end)
