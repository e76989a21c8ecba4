-- Tensors that pass between the Lua states of one process.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local handle = require("luagrad.internal.handle")
local messages = require("luagrad.io.messages")

---@class luagrad.Functions
local callers = {}

---@param use fun(message: any): any
---@return any
local function with_message(use)
  local message = ffi.new("lg_message")
  return finally(function() C.lg_message_clear(message) end, use, message)
end

--- A ticket, which is a short string, that `lg.receive` exchanges for `tree` in any Lua state of
--- this process. The tensors are not copied: both states see one memory, which lasts while either
--- uses it. Do not write to it while another thread reads it.
--- ```lua
--- local x = lg.zeros(3)
--- local ticket = lg.share({ step = 1, values = x })   -- to send through a channel
--- lg.receive(ticket).values:fill_(7)
--- print(x)
--- ```
---@param tree luagrad.Tree A tensor, or tables of tensors, numbers, strings and booleans
---@return string
function callers.share(tree)
  return with_message(function(message)
    messages.write(message, tree, "the tree", function(x)
      -- This waits for the device, and tells compiled functions that the values may change unseen.
      engine.data(x, ffi.new("void *[1]"))
      local plain = engine.detach(x)
      local is_shared = C.lg_message_share(message, plain._pointer)
      handle.drop(plain)
      return is_shared
    end, true)
    local ticket = ffi.new("lg_ticket") --[[@as table]]
    messages.expect(C.lg_deposit_message(message, ticket))
    return ffi.string(ticket.text)
  end)
end

--- What `lg.share` was given. Its tensors require no gradient. A ticket works once, and holds its
--- memory until then.
--- ```lua
--- print(lg.receive(lg.share(lg.eye(2))))
--- ```
---@param ticket string
---@return luagrad.Tree
function callers.receive(ticket)
  check.string(ticket, "the ticket")
  return with_message(function(message)
    messages.expect(C.lg_collect_message(ticket, message))
    return messages.read(message)
  end)
end

define.callers(callers)
