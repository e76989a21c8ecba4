-- nginx drops a request's stack at ngx.exit, and runs the next request in the same coroutine.
local ffi = require("ffi")
local process = require("spec.robust.support.process")

local quote = process.quote
local ROOT = os.getenv("LUAGRAD_NGINX") or process.absolute("build/nginx")

local CONFIGURATION = [[
load_module {root}/usr/lib/nginx/modules/ndk_http_module.so;
load_module {root}/usr/lib/nginx/modules/ngx_http_lua_module.so;
user {user};
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  lua_package_path "{root}/usr/share/lua/5.1/?.lua;{path}";
  lua_package_cpath "{cpath}";
  init_by_lua_block { require("spec.robust.nginx.requests"); require("luagrad").rand(1) }
  server {
    listen 127.0.0.1:{port};
    location / { content_by_lua_block { require("spec.robust.nginx.requests")() } }
  }
}]]

ffi.cdef([[
  int nginx_socket(int domain, int type, int protocol) asm("socket");
  int nginx_bind(int socket, const void *address, unsigned bytes) asm("bind");
  int nginx_address(int socket, void *address, unsigned *bytes) asm("getsockname");
  int nginx_close(int socket) asm("close");
]])

local function free_port()
  local AF_INET, SOCK_STREAM = 2, 1
  local address = ffi.new("uint8_t[16]", { AF_INET, 0, 0, 0, 127, 0, 0, 1 })
  local socket = ffi.C.nginx_socket(AF_INET, SOCK_STREAM, 0)
  assert(ffi.C.nginx_bind(socket, address, 16) == 0, "cannot listen on the loopback address")
  ffi.C.nginx_address(socket, address, ffi.new("unsigned[1]", 16))
  ffi.C.nginx_close(socket)
  return address[2] * 256 + address[3]
end

if not os.rename(ROOT, ROOT) then
  return pending("nginx is not unpacked; `make test` does that on Debian and Ubuntu")
end

describe("in nginx #slow", function()
  local folder, port, is_running
  local MODES = [[no_grad autocast scope detect_anomaly profile nested grad jvp vmap checkpoint
    compile rule]]
  local PLAIN = "float32 true true true"

  local function nginx(arguments)
    local command = "LD_LIBRARY_PATH=%s/libraries %s/usr/sbin/nginx -p %s -e log -c conf %s"
    process.run(command:format(quote(ROOT), quote(ROOT), quote(folder), arguments))
  end

  -- The body, and the coroutine that served it.
  local function get(path)
    local command = "curl --silent --include --noproxy '*' --max-time 60 http://127.0.0.1:%d/%s"
    local head, body = process.run(command:format(port, path)):match("^(.-)\r\n\r\n(.*)$")
    assert(head:find("^HTTP/1.1 20"), head .. process.read(folder .. "/log"))
    return body, head:match("Coroutine: ([^\r]*)")
  end

  lazy_setup(function()
    folder, port = process.run("mktemp -d"):gsub("\n", ""), free_port()
    local settings = {
      root = ROOT,
      user = process.run("echo $(id -un) $(id -gn)"),
      path = process.absolute("./?.lua;" .. package.path),
      cpath = process.absolute(package.cpath),
      port = port,
    }
    process.write(folder .. "/conf", (CONFIGURATION:gsub("{(%a+)}", settings)))
    nginx("")
    is_running = true
  end)
  lazy_teardown(function()
    if is_running then nginx("-s stop") end
    process.run("rm -r " .. quote(folder))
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
