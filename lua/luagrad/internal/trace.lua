-- One trace of a function: the engine's graph, and what only Lua knows of its signature.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local modes = require("luagrad.internal.modes")
local state = require("luagrad.internal.state")
local template = require("luagrad.internal.template")
local tree = require("luagrad.internal.tree")
local watch = require("luagrad.internal.watch")

---@class luagrad.Trace
---@field graph any The engine's lg_graph
---@field parameters luagrad.Template
---@field results luagrad.Template
---@field outputs luagrad.Tensor[] Placeholders like the tensors among the results
---@field autocast? string
---@field no_sync? boolean
---@field under_vmap? boolean
---@field reads luagrad.Field[]
---@field writes luagrad.Field[]
---@field changes_tables? boolean It assigns to a table among its arguments, of which it saw a copy
---@field has_lua_rules? boolean Its gradient calls Lua code, which a replay would leave out
---@field leaves (luagrad.Tensor|false)[] The tensors of the call in progress
---@field shortcut? function|false
---@field pointers any
---@field result_pointers any
local Trace = {}
Trace.__index = Trace

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Trace.placeholder_like(x) return engine.placeholder(x.shape, x.dtype, x.device) end

--- Calls `body` from C, which no coroutine can yield across.
---@param body function
local function without_yielding(body)
  local ok, problem = pcall(string.gsub, "x", "x", body)
  if ok then return end
  if type(problem) == "string" and problem:find("attempt to yield", 1, true) then
    errors.raise("compile", "cannot yield under compile or trace, where nothing has run yet")
  end
  error(problem, 0)
end

---@param pins table<integer, boolean>
---@param f function
---@param ... any
---@return luagrad.Trace? # Nothing if `pins` has grown, and it must be traced again
local function record(pins, f, ...)
  local parameters, leaves = template.of(...)
  local self, outer = setmetatable({ parameters = parameters }, Trace), modes.current()
  self.autocast, self.no_sync = outer.autocast, outer.no_sync
  self.under_vmap = outer.under_vmap
  local arguments, results = { ... }, {}
  local function begin(context, frame)
    self.graph, frame.trace = ffi.gc(engine.graph_begin(context), C.lg_graph_free), self
  end
  local function body()
    local stand_ins = {}
    for i, x in ipairs(leaves) do
      stand_ins[i] = engine.graph_argument(self.graph, x, pins[i])
    end
    local copies = tree.rebuild(arguments, stand_ins)
    self.results, results = template.of(f(unpack(copies, 1, parameters.n)))
    self.changes_tables =
      not template.matches(parameters, stand_ins, unpack(copies, 1, parameters.n))
  end

  local log, outer_log = {}, watch.log
  local function stop_watching()
    if watch.log ~= log then return end
    self.reads, self.writes = watch.undo(log)
    watch.log = outer_log
  end
  local ok, problem = pcall(finally, stop_watching, without_yielding, function()
    watch.log = log
    modes.run(begin, body)
  end)
  local is_final = true
  for i = 1, self.graph and #leaves or 0 do
    if engine.graph_has_captured_argument(self.graph, i) then
      pins[i], is_final = true, false
    end
  end
  if ok and is_final then
    ok, problem = pcall(engine.graph_end, self.graph, results)
  end
  if not (ok and is_final) then
    if self.graph then self:free() end
    return is_final and error(problem, 0) or nil
  end

  self.leaves, self.outputs = {}, {}
  for i = 1, #leaves do
    self.leaves[i] = false
  end
  for i, x in ipairs(results) do
    self.outputs[i] = Trace.placeholder_like(x)
  end
  self.pointers, self.result_pointers =
    convert.tensor_array(#leaves), convert.tensor_array(#results)
  return self
end

--- Traces `f(...)`, which has no effect on any tensor.
---@param f function
---@param ... any
---@return luagrad.Trace
function Trace.new(f, ...)
  local pins = {}
  while true do
    local self = record(pins, f, ...)
    if self then return self end
  end
end

--- Releases the graph and its memory now.
function Trace:free() engine.graph_free(ffi.gc(self.graph, nil)) end

--- Says which of the coroutine's modes is not as it was traced, if any.
---@param frame luagrad.Frame
---@return string?
function Trace:changed_frame(frame)
  if frame.autocast ~= self.autocast then return "the dtype of autocast changes" end
  if frame.no_sync ~= self.no_sync then return "it is called both inside and outside no_sync" end
  if frame.under_vmap ~= self.under_vmap then return "it is called both inside and outside vmap" end
end

--- The same, for the modes of modules and optimizers too.
---@param frame luagrad.Frame
---@return string?
function Trace:changed_mode(frame)
  local change = self:changed_frame(frame)
  if change then return change end
  local reads = self.reads
  for i = 1, #reads do
    local field = reads[i]
    if not rawequal(rawget(field.holder, field.key), field.value) then
      return "a module or an optimizer changes"
    end
  end
end

--- Lets go of the tensors that a call or template.matches left in `leaves`.
function Trace:forget_leaves()
  local leaves = self.leaves
  for i = 1, #leaves do
    leaves[i] = false
  end
end

---@param self luagrad.Trace
---@return any
local function pointers_of(self)
  local leaves, pointers = self.leaves, self.pointers
  for i = 1, #leaves do
    local x = leaves[i] --[[@as any]]
    if x._pointer == nil then
      self:forget_leaves()
      check.tensor(x, "an argument")
    end
    pointers[i - 1] = x._pointer
  end
  return pointers
end

---@param self luagrad.Trace
---@param replays boolean
---@return any outcome
local function enter_engine(self, replays)
  local pointers, count = pointers_of(self), #self.leaves
  if not replays then return C.lg_graph_run(self.graph, pointers, count, self.result_pointers) end
  local done = C.lg_graph_replay(self.graph, pointers, count, self.result_pointers)
  return done and C.LG_GRAPH_DONE or C.LG_GRAPH_FAILED
end

---@param self luagrad.Trace
---@param replays boolean
---@param retried? boolean
---@return integer outcome
---@return luagrad.Tensor[]? results
local function call_graph(self, replays, retried)
  local mark = C.lg_enter(modes.current().context)
  state.mark = mark
  local outcome = tonumber(enter_engine(self, replays)) --[[@as integer]]
  if outcome == C.LG_GRAPH_FAILED then
    if retried or C.lg_error_status() ~= C.LG_OUT_OF_MEMORY then self:forget_leaves() end
    collector.recover("compile", mark, retried)
    return call_graph(self, replays, true)
  end
  local results = outcome == C.LG_GRAPH_DONE
    and convert.handles(self.result_pointers, #self.outputs)
  state.drain()
  return outcome, results or nil
end

--- Runs or replays the graph on `leaves`.
---@param replays boolean
---@return integer outcome An lg_graph_outcome
---@return luagrad.Tensor[]? results
function Trace:run(replays)
  local ok, outcome, results = xpcall(call_graph, state.drain, self, replays)
  if not ok then error(outcome, 0) end
  if not results then return outcome end
  local reads, writes = self.reads, self.writes
  for i = 1, watch.log and #reads or 0 do
    watch.read(reads[i].holder, reads[i].key)
  end
  for i = 1, #writes do
    watch.write(writes[i].holder, writes[i].key, writes[i].value)
  end
  return outcome, results
end

---@return any # An lg_graph_stats
function Trace:stats()
  local stats = ffi.new("lg_graph_stats")
  engine.graph_measure(self.graph, stats)
  return stats
end

---@param as_dot boolean
---@return string
function Trace:text(as_dot)
  local mark = C.lg_pool_mark()
  local pointer = C.lg_graph_text(self.graph, as_dot)
  if pointer == nil then collector.recover("trace", mark, true) end
  local text = ffi.string(pointer)
  C.lg_pool_drain(mark)
  return text
end

return Trace
