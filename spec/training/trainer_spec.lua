local helper = require("spec.helper")
local job = require("spec.distributed.job")
local lg = require("luagrad")
local process = require("spec.robust.support.process")
local nn, train, raises = lg.nn, lg.train, helper.raises

local function in_folder(f)
  return function() process.with_folder(f) end
end

local function setup(changes, width)
  lg.seed(1)
  local x = lg.randn(22, 3)
  local model = nn.Sequential({ nn.Linear(3, width or 4), nn.Tanh(), nn.Linear(width or 4, 3) })
  local options = { model = model, loss = lg.cross_entropy, data = { x, x:argmax(2) } }
  options.optimizer = lg.optim.SGD(model:parameters(), { lr = 0.5 })
  options.batch_size, options.quiet, options.compile = 8, true, false
  for name, value in pairs(changes or {}) do
    options[name] = value
  end
  return options
end

local function weights(options) return options.model[1].weight:detach():totable() end
local function column(run, name)
  local values = {}
  for _, row in ipairs(run.history) do
    values[#values + 1] = row[name]
  end
  return values
end

describe("the trainer", function()
  it("takes the plain loop's steps, and logs means over samples", function()
    local plain, total = setup(), 0
    for x, y in lg.data.batches(plain.data, { size = 8 }) do
      plain.optimizer:zero_grad()
      local loss = lg.cross_entropy(plain.model(x), y)
      loss:backward()
      plain.optimizer:step()
      total = total + loss:item() * #x
    end
    local options = setup({ loader = { shuffle = false }, compile = true })
    assert.near(total / 22, train.fit(options).history[1].loss, 1e-6)
    helper.holds(options.model[1].weight:detach(), weights(plain), 1e-6)
  end)

  it("accumulates unequal batches into one large one", function()
    local large = setup({ batch_size = 16, epochs = 2 })
    train.fit(large)
    local small = setup({ batch_size = 4, epochs = 2, extensions = { train.accumulate(4) } })
    assert.equal(4, train.fit(small).steps)
    helper.holds(small.model[1].weight:detach(), weights(large), 1e-6)
  end)

  it("calls extensions at their moments", function()
    local seen, extensions = {}, {}
    for i, trigger in ipairs({
      "finish",
      "metrics",
      "epoch",
      train.every(2),
      "updated",
      "before_step",
      "start",
    }) do
      local name = type(trigger) == "string" and trigger or "second"
      extensions[i] = { trigger, function(run) seen[#seen + 1] = name .. run.step end }
    end
    train.fit(setup({ batch_size = 11, extensions = extensions }))
    local expected =
      "start0 before_step1 updated1 before_step2 updated2 epoch2 second2 metrics2 finish2"
    assert.equal(expected, table.concat(seen, " "))
  end)

  it(
    "stops early, follows a metric, and ends with the best weights",
    in_folder(function(out)
      local scores, kept = { 3, 5, 0 / 0, 4, 9 }, nil
      local function score(run)
        run:report({ score = scores[run.epoch] })
        if run.epoch == 2 then kept = run.model[1].weight:detach():totable() end
      end
      local plateau = lg.optim.schedule.plateau(0.5, { mode = "max", patience = 0, factor = 0.5 })
      local options = setup({
        out = out,
        epochs = 5,
        extensions = {
          train.stop_early("score", { mode = "max", patience = 2 }),
          train.keep_best("score", { mode = "max", restore = true }),
          train.schedule(plateau, { metric = "score" }),
          score,
        },
      })
      local run = train.fit(options)
      assert.same({ 0.5, 0.5, 0.5, 0.25 }, column(run, "lr"))
      assert.same(kept, weights(options))
      assert.same(kept, lg.load(out .. "/best.safetensors")["0.weight"]:totable())
      assert.equal(12, train.fit(options).step)
    end)
  )

  it("validates the averaged weights, and leaves each layer's mode", function()
    local options = setup({ epochs = 2 })
    local average = options.model[1].weight:detach():clone()
    local function follow(run)
      local decay = math.min(0.3, (1 + run.step) / (10 + run.step))
      average = decay * average + (1 - decay) * run.model[1].weight:detach()
    end
    options.model[2]:eval()
    options.extensions =
      { train.validate(options.data), train.average({ decay = 0.3 }), { "step", follow } }
    local final = train.fit(options).history[2].val_loss
    helper.holds(options.model[1].weight:detach(), average:totable(), 1e-6)
    assert.near(
      lg.cross_entropy(options.model(options.data[1]), options.data[2]):item(),
      final,
      1e-6
    )
    assert.same({ true, false }, { options.model[1].training, options.model[2].training })
  end)

  it("names the op that makes a NaN, and keeps the weights", function()
    for _, compile in ipairs({ false, true }) do
      local options = setup({ extensions = { train.stop_at_nan() }, compile = compile })
      local before = weights(options)
      function options.loss(scores) return (scores * 0):sqrt():mean() end
      raises(function() train.fit(options) end, "step 1", "sqrt", "trainer_spec.lua")
      assert.same(before, weights(options))
    end
    local options = setup({ extensions = { train.stop_at_nan() } })
    options.data[1][20][1] = 0 / 0
    raises(function() train.fit(options) end, "part 1 of the batch holds NaN")
  end)

  it("refuses a metric that nothing reports, or whose direction is unknown", function()
    local options = setup({ epochs = 9, extensions = { train.stop_early("val_loss") } })
    raises(function() train.fit(options) end, "nothing reports the metric val_loss", "loss, lr")
    raises(function() train.keep_best("reward") end, "mode")
  end)
end)

describe("the weight of a batch", function()
  local function ids(i) return lg.range(1, i % 5 + 1, 1, { dtype = "int64" }) end
  local function tagging(changes)
    lg.seed(1)
    local model = nn.Embedding(5, 5)
    local options =
      setup({ model = model, optimizer = lg.optim.SGD(model:parameters(), { lr = 1 }) })
    options.data = lg.data.dataset(function(i) return ids(i), ids(i) end, 6)
    options.loader = { pad = { 1, -100 }, shuffle = false }
    function options.loss(scores, labels)
      return lg.cross_entropy(scores:transpose(2, 3), labels, { ignore_index = -100 })
    end
    changes(options)
    return train.fit(options).history[1], model.weight:detach()
  end

  for _, style in ipairs({ "loss", "objective", "count" }) do
    it("is its labels apart from padding, given " .. style, function()
      local function run(size, count)
        return tagging(function(options)
          local loss = options.loss
          options.batch_size = size
          options.extensions = { train.accumulate(count), train.validate(options.data) }
          if style == "loss" then return end
          options.loss = nil
          function options.objective(x, y)
            local labels = lg.where(y:gt(0), y, -100)
            return loss(options.model(x), labels)
          end
          if style == "objective" then return end
          options.loader.pad = { 1, 0 }
          function options.count(_, y) return y:gt(0):sum() end
        end)
      end
      local whole, expected = run(6, 1)
      local parts, weight = run(2, 3)
      helper.holds(weight, expected:totable(), 1e-6)
      assert.near(whole.loss, parts.loss, 1e-6)
      assert.near(whole.val_loss, parts.val_loss, 1e-6)
    end)
  end

  it("is its samples, wherever a transform puts them", function()
    local x, y, model = lg.randn(10, 5, 2), lg.randn(10, 5, 1), nn.Linear(2, 1)
    local function time_first(a, b) return a:transpose(1, 2), b:transpose(1, 2) end
    local options =
      { loss = lg.mse_loss, batch_size = 9, compile = false, loader = { transform = time_first } }
    assert.near(
      lg.mse_loss(model(x), y):item(),
      train.evaluate(model, { x, y }, options).loss,
      1e-6
    )
  end)

  it("leaves padding out of the accuracy", function()
    local scores, options = lg.eye(4), { ignore_index = -100 }
    local labels = lg.tensor({ 1, -100, 1, -100 }, { dtype = "int64" })
    assert.equal(0.5, lg.accuracy(scores, labels, options):item())
    assert.equal(0, lg.accuracy(scores, labels * 0 - 100, options):item())
  end)
end)

describe("a run's parameters", function()
  it("must have a part in the loss", function()
    local options = setup({ optimizer = setup().optimizer })
    raises(function() train.fit(options) end, "none of the optimizer's parameters")
  end)

  it(
    "resume even if they are outside the model",
    in_folder(function(out)
      local function temperature_after(epochs, folder)
        local options, t = setup({ epochs = epochs, out = folder }), lg.tensor(1)
        t.requires_grad = true
        options.optimizer = lg.optim.SGD({ options.model[1].weight, t }, { lr = 0.5 })
        function options.loss(scores, labels) return lg.cross_entropy(scores * t, labels) end
        train.fit(options)
        return t:item()
      end
      temperature_after(1, out)
      assert.equal(temperature_after(2), temperature_after(2, out))
    end)
  )
end)

describe("a run's folder", function()
  it(
    "refuses other data to validate on",
    in_folder(function(out)
      local function fit(x)
        train.fit(setup({ out = out, extensions = { train.validate({ x, x:argmax(2) }) } }))
      end
      fit(lg.eye(3))
      raises(function() fit(lg.ones(4, 3)) end, "val_samples is 3 there, and 4 here")
      raises(function() fit(lg.ones(3, 3)) end, "to validate on holds other data")
      fit(lg.eye(3))
    end)
  )

  local function contents(out) return process.run("cd " .. process.quote(out) .. " && cksum *") end

  it(
    "is refused to another run, and left as it was",
    in_folder(function(out)
      train.fit(setup({ out = out, epochs = 2 }))
      local before = contents(out)
      local function refused(options, ...)
        options.out, options.epochs = out, options.epochs or 2
        raises(function() train.fit(options) end, "holds another run", ...)
        assert.equal(before, contents(out))
      end
      refused(setup({}, 5), "model.0.weight is float32 {4, 3} there, and float32 {5, 3} here")
      refused(setup({ batch_size = 7 }), "batch_size is 8 there")
      refused(setup({ loss = lg.nll_loss }), "loss is cross_entropy there")
      refused(setup({ epochs = 1 }), "it is at step 6")
      refused(setup({ settings = { fold = 2 } }), "settings.fold is absent there")
      refused(setup({ extensions = { train.clip(1) } }), "clip")
      refused(
        setup({ extensions = { train.schedule(lg.optim.schedule.cosine(1, 6)) } }),
        "schedule"
      )
      local options = setup()
      options.optimizer.lr = 0.4
      refused(options, "optimizer.lr is 0.5 there, and 0.4 here")
      options = setup()
      options.data[1] = options.data[1]:flip(1)
      refused(options, "other data")
      options = setup()
      lg.seed(2)
      refused(options, "seed is 1 there, and 2 here")
    end)
  )

  it(
    "is refused after a small change to a layer, the loss, the schedule or the optimizer",
    in_folder(function(out)
      local function smoothed(amount)
        local code = "return function(x, y) return require('luagrad').cross_entropy(x, y, %s) end"
        return { loss = loadstring(code:format(amount))() }
      end
      local function stepped(milestone)
        return { extensions = { train.schedule(lg.optim.schedule.multi_step(0.1, { milestone })) } }
      end
      for cause, change in pairs({
        code = function(k) return setup(smoothed(("{ label_smoothing = 0.%d }"):format(k))) end,
        schedule = function(k) return setup(stepped(4 + k)) end,
        tensor = function(k) return setup({ settings = { weights = lg.eye(2)[k] } }) end,
        arguments = function(k)
          local options = setup()
          options.model[2] = nn.LeakyReLU(k / 10)
          return options
        end,
        parameter = function(k)
          local options = setup({}, 3)
          options.optimizer = lg.optim.SGD(options.model[2 * k - 1]:parameters(), { lr = 0.5 })
          return options
        end,
      }) do
        local function fit(k)
          local options = change(k)
          options.out, options.epochs = out .. "/" .. cause:upper(), 3
          train.fit(options)
        end
        fit(1)
        raises(function() fit(2) end, "holds another run", cause)
        fit(1)
      end
    end)
  )

  it(
    "restores a layer's mode",
    in_folder(function(out)
      local function weights_after(epochs, folder)
        local options = setup({ epochs = epochs, out = folder })
        options.model[2] = nn.Dropout(0.5)
        options.extensions = { function() options.model[2]:eval() end }
        train.fit(options)
        return weights(options)
      end
      weights_after(1, out)
      assert.same(weights_after(2), weights_after(2, out))
    end)
  )

  it(
    "gets its final weights if the run stops before any validation",
    in_folder(function(out)
      local options, stop = setup({ out = out }), { "step", function(run) run:stop() end }
      options.extensions = { train.validate(options.data), train.keep_best(), stop }
      train.fit(options)
      assert.same(weights(options), lg.load(out .. "/final.safetensors")["0.weight"]:totable())
    end)
  )

  it(
    "takes more epochs, as if they had been asked for at first",
    in_folder(function(out)
      local whole = setup({ epochs = 3 })
      local losses = column(train.fit(whole), "loss")
      train.fit(setup({ out = out, epochs = 2 }))
      local rest = setup({ out = out, epochs = 3 })
      assert.same(losses, column(train.fit(rest), "loss"))
      assert.same(weights(whole), weights(rest))
    end)
  )

  it(
    "resumes from a checkpoint of format 1",
    in_folder(function(out)
      local function fit(options)
        options.extensions = { train.average(), train.validate(options.data), train.keep_best() }
        return column(train.fit(options), "val_loss")
      end
      process.run(
        "mkdir "
          .. out
          .. "/old && cp spec/training/files/trainer-1.safetensors "
          .. out
          .. "/old/checkpoint.safetensors"
      )
      local resumed = fit(setup({ out = out .. "/old", epochs = 2, log = "step" }))
      helper.holds(lg.tensor(resumed), fit(setup({ out = out .. "/new", epochs = 2 })), 1e-5)
    end)
  )

  it(
    "keeps other people's files, a sound checkpoint, and out a second run",
    in_folder(function(out)
      process.write(out .. "/log.csv", "mine")
      raises(function() train.fit(setup({ out = out })) end, "log.csv that belongs to no run")
      os.remove(out .. "/log.csv")
      raises(function()
        train.fit(setup({ out = out, loss = function() error("typo") end }))
      end, "typo")
      local Folder = require("luagrad.training.folder")
      local patience = Folder.LOCK_SECONDS
      finally(function() Folder.LOCK_SECONDS = patience end)
      Folder.LOCK_SECONDS = 0
      local function spoil(run)
        raises(function() train.fit(setup({ out = out })) end, "another run is using")
        run.model[1].bias:detach():fill_(0 / 0)
      end
      raises(
        function() train.fit(setup({ out = out, extensions = { spoil } })) end,
        "0.bias holds NaN"
      )
      assert.is_false(
        lg.load(out .. "/checkpoint.safetensors").model["0.bias"]:isnan():any():item()
      )
    end)
  )

  it(
    "has a chart for each metric, whatever its name",
    in_folder(function(out)
      local options = setup({ out = out, epochs = 2, log = "step" })
      options.extensions =
        { train.validate(options.data), function(run) run:report({ ["../<a>,b"] = 1 }) end }
      train.fit(options)
      assert.matches("val_loss", process.read(out .. "/loss.svg"))
      assert.matches("../&lt;a&gt;,b", process.read(out .. "/%2E%2E%2F%3Ca%3E%2Cb.svg"), 1, true)
      assert.equal(
        'epoch,step,loss,lr,"../<a>,b",val_loss',
        process.read(out .. "/log.csv"):match("[^\n]*")
      )
    end)
  )

  for _, ranks in ipairs({ 0, 2 }) do
    local title = ("is the same after a kill and Ctrl-C, with %d ranks of MPI"):format(ranks)
    if ranks > 0 and job.obstacle then
      pending(title .. ": " .. job.obstacle)
    else
      it(
        title,
        in_folder(function(out)
          local function run(name, rest)
            return job.run(
              ranks,
              ("spec/training/scripts/fit.lua %s/%s %s"):format(out, name, rest or "")
            )
          end
          local function saved_step() return lg.load(out .. "/cut/checkpoint.safetensors").step end
          local output, status = run("whole")
          assert.equal(0, status, output)
          assert.are_not.equal(0, select(2, run("cut", "8 9")))
          assert.equal(5, saved_step())
          assert.matches("interrupted, and saved at step 13", (run("cut", "13 2")))
          assert.equal(13, saved_step())
          assert.equal(0, select(2, run("cut")))
          for name in ("final.safetensors best.safetensors log.csv loss.svg"):gmatch("%S+") do
            assert(
              process.read(out .. "/whole/" .. name) == process.read(out .. "/cut/" .. name),
              name
            )
          end
        end)
      )
    end
  end
end)

describe("extensions", function()
  it("are refused if a call or a pair is left out", function()
    local function fit(...) train.fit(setup({ extensions = { ... } })) end
    raises(function() fit(train.stop_at_nan) end, "call lg.train.stop_at_nan")
    raises(function() fit(train.every(1), print) end, "a trigger goes in a pair")
  end)

  it("skip an update by returning false", function()
    local options = setup({ extensions = { { "gradients", function() return false end } } })
    train.fit(options)
    assert.same(weights(setup()), weights(options))
  end)
end)

describe("metrics", function()
  it("find the classes by the labels' shape, leave out padding, and never guess", function()
    local function evaluate(scores, dim, class_dim)
      local options = { metrics = { accuracy = lg.accuracy }, confusion = true }
      options.loss, options.class_dim = function(x) return x:mean() end, class_dim
      local labels = scores:argmax(dim)
      labels[1] = -100
      local results = train.evaluate(nn.Identity(), { scores, labels }, options)
      assert.same({ 1, 1 }, { results.accuracy, results.f1 })
    end
    evaluate(lg.randn(5, 3, 4), 2)
    evaluate(lg.randn(5, 3, 4), 3)
    evaluate(lg.randn(5, 3, 3, 3), 2, 2)
    raises(function() evaluate(lg.randn(5, 3, 3, 3), 2) end, "give class_dim")
  end)

  it("find the classes of a picture's pixels where the loss does", function()
    for _, side in ipairs({ 3, 4 }) do
      local scores = lg.randn(5, 3, side, side)
      local options = { loss = lg.cross_entropy, metrics = { accuracy = lg.accuracy } }
      options.confusion = true
      local results = train.evaluate(nn.Identity(), { scores, scores:argmax(2) }, options)
      assert.same({ 1, 1, 3 }, { results.accuracy, results.f1, #results.confusion })
    end
  end)

  it("add up over unequal batches", function()
    local labels = lg.tensor({ 1, 1, 1, 2, 2, 0, 3 }, { dtype = "int64" })
    local predictions = lg.tensor({ 1, 1, 2, 2, 1, 3, 1 }, { dtype = "int64" })
    local confusion, mean = train.Confusion(4, { ignore_index = 0 }), train.Mean()
    local update = lg.compile(function(predicted, true_labels)
      confusion:update(predicted:one_hot(4):to("float32"), true_labels)
      mean:update(predicted:to("float32"):mean(), #predicted)
    end)
    for predicted, true_labels in lg.data.batches({ predictions, labels }, { size = 2 }) do
      lg.scope(update, predicted, true_labels)
    end
    local summary = confusion:compute()
    helper.holds(summary.matrix, { { 2, 1, 0, 0 }, { 1, 1, 0, 0 }, { 1, 0, 0, 0 }, { 0, 0, 0, 0 } })
    helper.holds(summary.by_class.recall, { 2 / 3, 1 / 2, 0, 0 }, 1e-12)
    local found = lg.tensor({ summary.accuracy, summary.precision, summary.f1, mean:compute() })
    helper.holds(found, { 1 / 2, 1 / 3, (4 / 7 + 1 / 2) / 3, 11 / 7 }, 1e-6)
    raises(function() train.Confusion(3):update(predictions, labels) end, "from 1 to 3")
  end)

  it(
    "are written as TensorBoard's records",
    in_folder(function(out)
      local events = train.tensorboard(out .. "/new")
      events:write(300, { loss = lg.tensor(0.25) }, 1)
      events:close()
      -- As TensorBoard's own writer gives this event.
      local expected =
        "1b000000000000001a0d9e1309000000000000f03f10ac022a0d0a0b0a046c6f7373150000803efe4ceb7f"
      local hex = process
        .run("cat " .. out .. "/new/events.out.tfevents.*")
        :gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)
      assert.equal(expected, hex:sub(-#expected))
    end)
  )
end)
