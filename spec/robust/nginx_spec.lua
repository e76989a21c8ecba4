-- nginx drops a request's stack at ngx.exit, and runs the next request in the same coroutine.
local process = require("spec.robust.support.process")
local start = require("spec.hosts.nginx")

local ROOT = require("spec.hosts.support").root("nginx")
local HTTP = [[
init_by_lua_block { require("spec.robust.nginx.requests"); require("luagrad").rand(1) }
server {
  listen 127.0.0.1:8080;
  location / { content_by_lua_block { require("spec.robust.nginx.requests")() } }
}]]

if not os.rename(ROOT, ROOT) then
  return pending("nginx is not unpacked; `make test` does that on Debian and Ubuntu")
end

describe("in nginx #slow", function()
  local folder, server
  local MODES = [[no_grad autocast scope detect_anomaly profile nested grad jvp vmap checkpoint
    compile rule]]
  local PLAIN = "float32 true true true"

  -- The body, and the coroutine that served it.
  local function get(path)
    local body, head = server.get(path)
    return body, head:match("Coroutine: ([^\r]*)")
  end

  lazy_setup(function()
    folder = process.run("mktemp -d"):gsub("\n", "")
    server = start(folder, HTTP)
  end)
  lazy_teardown(function()
    if server then server.stop() end
    process.run("rm -r " .. process.quote(folder))
  end)

  it("each worker draws its own numbers", function()
    local worker, first = get("draw"):match("(%d+) (.+)")
    -- The master forks another in its place.
    process.run(("kill %d; while kill -0 %d; do sleep 0.05; done"):format(worker, worker))
    assert.not_equal(first, get("draw"):match("%d+ (.+)"))
  end)

  for mode in MODES:gmatch("%S+") do
    it(("a request that exits inside %s leaves the next alone"):format(mode), function()
      local _, coroutine = get("exit/" .. mode)
      assert.same({ PLAIN, coroutine }, { get("observe/none") })
    end)
  end

  it("a request keeps its own mode while it waits, and no earlier one", function()
    get("exit/autocast")
    assert.equal("float32 false true true", (get("observe/no_grad")))
  end)

  it("a server may keep its own pointer with each coroutine", function()
    get("exit_with_pointer/autocast")
    assert.equal("float32 false true true", (get("observe_with_pointer/no_grad")))
  end)
end)
