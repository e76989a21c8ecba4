local process = require("spec.robust.support.process")
local start = require("spec.hosts.nginx")
local support = require("spec.hosts.support")

local function serve(f, ...)
  local server = start(...)
  local ok, problem = pcall(f, server)
  server.stop()
  assert(ok, problem)
end

local function handler(init, content)
  return ([[init_by_lua_block { %s }
    server { listen 127.0.0.1:8080; location / { content_by_lua_block { %s } } }]]):format(
    init,
    content
  )
end

describe("nginx", function()
  it("serves the example from shipped kernels", function()
    support.with_examples(function(folder)
      serve(function(server)
        assert(tonumber((server.get("inside?x=0.1&y=0.2"))) > 0.9)
        assert(tonumber((server.get("inside?x=2&y=0"))) < 0.1)
        assert.error_matches(function() server.get("inside?x=a") end, "400 Bad Request")
        assert.not_matches("warning", server.output .. server.log())
      end, folder, process.read(folder .. "/nginx.conf"), "worker_processes 2;", support.BARE)
    end)
  end)

  it("compiles in a worker, which has no PATH", function()
    local content = [[
      local lg = require("luagrad")
      local y = lg.compile(function(x) return (x * x + 1):sum() end)(lg.ones(3))
      ngx.say(tostring(os.getenv("PATH")), " ", y:item())]]
    process.with_folder(function(folder)
      serve(function(server)
        assert.equal("nil 6\n", (server.get("")))
        assert.not_matches("warning", server.log())
        assert.matches("%x+", process.run("ls " .. process.quote(folder .. "/cache/v1")))
      end, folder, handler("", content), ("env LUAGRAD_CACHE=%s/cache;"):format(folder))
    end)
  end)

  it("has one thread in a worker of a master that used several, and the master's seed", function()
    local init = [[
      local lg = require("luagrad")
      lg.set_threads(2) lg.ones(2 ^ 20):exp() lg.seed(5)]]
    local content = [[
      local lg = require("luagrad")
      local first = lg.rand(1):item()
      lg.seed(5)
      local repeats = first == lg.rand(1):item()
      ngx.say(lg.get_threads(), " ", repeats, " ", lg.ones(2 ^ 20):sum():item())]]
    process.with_folder(function(folder)
      serve(
        function(server) assert.equal("1 true 1048576\n", (server.get(""))) end,
        folder,
        handler(init, content)
      )
    end)
  end)
end)
