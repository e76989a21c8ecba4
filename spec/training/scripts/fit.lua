-- A run with every extension that has state: fit.lua OUT [STEP SIGNAL]. Rank 1 sends itself the
-- signal in that step, once the step's row and best weights are on the disk.
local ffi = require("ffi")
local lg = require("luagrad")
local nn, train = lg.nn, lg.train
ffi.cdef("int raise(int); void *GetCurrentProcess(void); int TerminateProcess(void *, unsigned);")

local out, last, signal = arg[1], tonumber(arg[2]), tonumber(arg[3])
lg.distributed.init()
lg.seed(1)
local x = lg.randn(45, 4)
local model =
  nn.Sequential({ nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 4) })
model[1].bias.requires_grad = false
model.own = nn.buffer(lg.full({ 1 }, lg.distributed.rank()))

local step
local function count(run)
  run.state.total = (run.state.total or 0) + math.random() + lg.rand(1):item()
  assert(run.step > 1 or model.own:item() == 1, "the ranks began with different models")
  model.own:add_(lg.rand(1))
  if run.step == 3 then
    run.state.early = nil
    model[1].bias.requires_grad, model[3].p = true, 0.1
  end
  step = run.step
end
-- Saves fall due by the clock. Here one does, in the middle of an epoch.
require("luagrad.training.folder").is_due = function() return last and step == last - 3 end
local function stop(run)
  if run.step ~= last or lg.distributed.rank() ~= 1 then return end
  -- Windows has no SIGKILL.
  if ffi.os == "Windows" and signal == 9 then
    ffi.C.TerminateProcess(ffi.C.GetCurrentProcess(), 137)
  end
  ffi.C.raise(signal)
end
local layers = { model[1]:parameters(), model[2]:parameters(), model[4]:parameters() }
train.fit({
  model = model,
  optimizer = lg.optim.Adam(layers),
  loss = lg.cross_entropy,
  metrics = { accuracy = lg.accuracy },
  data = { x, x:argmax(2) },
  batch_size = 8,
  epochs = 6,
  out = out,
  extensions = {
    train.accumulate(2),
    train.mixed_precision("float16"),
    train.clip(1),
    train.average(),
    train.schedule(lg.optim.schedule.plateau(0.5, { patience = 0 })),
    train.validate({ x, x:argmax(2) }, { confusion = true }),
    train.keep_best(),
    train.stop_early({ patience = 5 }),
    { "step", count },
    { "start", function(run) run.state.early = 1 end },
    -- Each rank has values of its own.
    function(run)
      local own = model.own + run.state.total + (run.state.early or 0)
      run:report({ total = lg.distributed.all_reduce(own) })
    end,
    { "before_step", stop },
  },
})
