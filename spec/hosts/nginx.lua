-- An nginx of the test's own, on the loopback address.
local ffi = require("ffi")
local process = require("spec.robust.support.process")
local support = require("spec.hosts.support")

local quote = process.quote

local CONFIGURATION = [[
load_module {root}/usr/lib/nginx/modules/ndk_http_module.so;
load_module {root}/usr/lib/nginx/modules/ngx_http_lua_module.so;
user {user};
pid nginx.pid;
{main}
events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  lua_package_path "{root}/usr/share/lua/5.1/?.lua;{path}";
  lua_package_cpath "{cpath}";
  {http}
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

-- Starts a server in `folder`. `http` is for the http block, and listens on 127.0.0.1:8080, which
-- stands for a free port. `main` is for the top level, and `variables` for the environment.
return function(folder, http, main, variables)
  local server, port = {}, free_port()
  local settings = {
    root = support.root("nginx"),
    user = process.run("echo $(id -un) $(id -gn)"),
    path = process.absolute(("%s/?.lua;./?.lua;%s"):format(folder, package.path)),
    cpath = process.absolute(package.cpath),
    main = main or "",
    http = http:gsub(":8080", ":" .. port),
  }
  process.write(folder .. "/conf", (CONFIGURATION:gsub("{(%a+)}", settings)))
  local nginx = support.command("nginx", "usr/sbin/nginx", variables)
    .. ("-p %s/ -e log -c conf "):format(quote(folder))
  server.output = process.run(nginx)

  function server.log() return process.read(folder .. "/log") end
  function server.stop() process.run(nginx .. "-s stop") end

  -- The body and the head.
  function server.get(path)
    local url = quote(("http://127.0.0.1:%d/%s"):format(port, path))
    local reply = process.run("curl --silent --include --noproxy '*' --max-time 60 " .. url)
    local head, body = reply:match("^(.-)\r\n\r\n(.*)$")
    assert(head:find("^HTTP/1.1 20"), head .. server.log())
    return body, head
  end
  return server
end
