-- On Arm64, LuaJIT's releases of 2022 and early 2023 miscompile some of this package, which then
-- misreads files or crashes. So under all that still call themselves a beta, it is interpreted.
if jit.arch == "arm64" and jit.version:find("beta") then
  local errors = require("luagrad.internal.errors")
  local funcinfo = require("jit.util").funcinfo
  ---@diagnostic disable-next-line: undefined-field
  jit.attach(function(prototype)
    local source = funcinfo(prototype).source
    -- A generated module claims its folder only once it runs.
    if errors.is_ours(source) or source:find("luagrad/internal/") then jit.off(prototype) end
  end, "bc")
end

return true
