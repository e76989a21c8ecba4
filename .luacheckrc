std = "luajit"
max_line_length = 100
self = false
-- The library has its own, in internal/pairs.lua.
files["lua"] = { not_globals = { "pairs" } }
files["spec"] = { std = "+busted" }
files["spec/ops/cases"] = { max_line_length = 140 }
files["spec/robust/edges"] = { max_line_length = 140 }
