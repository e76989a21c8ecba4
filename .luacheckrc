std = "luajit"
max_line_length = 100
self = false
-- The library has its own, in internal/pairs.lua and next.lua. Tracing is never compiled.
files["lua"] = { not_globals = { "pairs", "next" } }
files["lua/luagrad/internal/next.lua"] = { read_globals = { "next" } }
files["lua/luagrad/internal/tracing"] = { read_globals = { "next" } }
files["spec"] = { std = "+busted" }
files["spec/ops/cases"] = { max_line_length = 140 }
files["spec/robust/edges"] = { max_line_length = 140 }
