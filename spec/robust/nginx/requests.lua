-- What nginx_spec.lua asks of the server.
local ffi = require("ffi")
local lg = require("luagrad")

local ngx, requests = rawget(_G, "ngx"), {}
local w = lg.ones({ 2, 2 }, { requires_grad = true })

local MODES = {
  none = function(f) f() end,
  no_grad = lg.no_grad,
  autocast = function(f) lg.autocast("bfloat16", f) end,
  scope = lg.scope,
  detect_anomaly = lg.detect_anomaly,
  profile = lg.profile,
  nested = function(f) lg.autocast("bfloat16", lg.no_grad, lg.scope, f) end,
  grad = function(f) lg.grad(f)(lg.ones(2)) end,
  jvp = function(f) lg.jvp(f, lg.ones(2), lg.ones(2)) end,
  vmap = function(f) lg.vmap(f)(lg.ones(5, 2)) end,
  checkpoint = function(f) lg.checkpoint(f)(w) end,
  compile = function(f) pcall(lg.compile(f), w) end,
  rule = function(f) lg.custom_op({ forward = lg.sum, backward = f })(w):backward() end,
}

local function observe()
  lg.seed(1)
  local y, first = w:matmul(w), lg.rand(3):sum():item()
  lg.seed(1)
  return ("%s %s %s %s"):format(
    y.dtype,
    y.requires_grad,
    pcall(lg.sqrt, lg.tensor(-1)),
    first == lg.rand(3):sum():item()
  )
end

local function name_coroutine() ngx.header["Coroutine"] = tostring((coroutine.running())) end

-- Ends the request inside a mode.
function requests.exit(mode)
  name_coroutine()
  MODES[mode](function() ngx.exit(204) end)
  assert(mode == "compile", "the request goes on") -- A trace refuses to yield.
end

-- The same, in a server that keeps its own pointer with each coroutine.
function requests.exit_with_pointer(mode)
  require("thread.exdata2")(ffi.cast("void *", 8))
  requests.exit(mode)
end

function requests.observe(mode)
  name_coroutine()
  MODES[mode](function()
    ngx.sleep(0.001)
    ngx.print(observe())
  end)
end

function requests.observe_with_pointer(mode)
  local slot = require("thread.exdata2")
  slot(ffi.cast("void *", 8))
  requests.observe(mode)
  assert(slot() == ffi.cast("void *", 8))
end

function requests.draw() ngx.say(ngx.worker.pid(), " ", lg.rand(4):sum():item()) end

return function()
  local action, mode = ngx.var.uri:match("^/([%w_]+)/?([%w_]*)")
  requests[action](mode)
end
