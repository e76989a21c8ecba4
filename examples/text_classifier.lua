-- Fine-tunes a sentence encoder from an ONNX file as a classifier, and saves that as ONNX again.
-- DIR has onnx/model.onnx and tokenizer.json, as Xenova/all-MiniLM-L6-v2 does. The CSV file has the
-- columns text and label, and a fifth of it is held out.
local USAGE = "usage: text_classifier.lua --model DIR --data FILE.csv [--out FILE.onnx]"
  .. " [--logits OUT.npy] [--epochs N] [--device cpu|cuda]"
local lg = require("luagrad")
local nn = lg.nn

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags = read_flags(USAGE, { out = "classifier.onnx", epochs = 3, device = "cpu" })

local Classifier = nn.module("Classifier") --[[@as any]]

---@param path string
---@param classes integer
function Classifier:init(path, classes)
  self.encoder = lg.onnx.load(path)
  local one = lg.ones({ 1, 1 }, { dtype = "int64" })
  self.head = nn.Linear(self:embed(one, one):size(2), classes)
end

--- The mean of the tokens' states. As in the encoder's file, ids count from 0 and the mask is
--- int64.
---@param ids luagrad.Tensor
---@param mask luagrad.Tensor
---@return luagrad.Tensor
function Classifier:embed(ids, mask)
  local given = { input_ids = ids, attention_mask = mask, token_type_ids = lg.zeros_like(ids) }
  local inputs = {}
  for i, name in ipairs(self.encoder.input_names) do
    inputs[i] = given[name]
  end
  local weights = mask:unsqueeze(3)
  return (self.encoder(unpack(inputs)) * weights):sum(2) / weights:sum(2)
end

---@param ids luagrad.Tensor
---@param mask luagrad.Tensor
---@return luagrad.Tensor
function Classifier:forward(ids, mask) return self.head(self:embed(ids, mask)) end

local columns = lg.data.read_csv(flags.data, { text = { "text", "label" } })
local classes, number_of, labels = {}, {}, {}
for i, label in ipairs(columns.label) do
  if not number_of[label] then table.insert(classes, label) end
  number_of[label] = number_of[label] or #classes
  labels[i] = number_of[label]
end

local tokenizer = lg.tokenizer.load(flags.model .. "/tokenizer.json")

--- The model's inputs for some rows of the file, and their labels.
---@param rows luagrad.Tensor
---@return luagrad.Tensor ids
---@return luagrad.Tensor mask
---@return luagrad.Tensor labels
local function batch_of(rows)
  local texts, wanted = {}, {}
  for i, row in ipairs(rows:totable()) do
    texts[i], wanted[i] = columns.text[row], labels[row]
  end
  local options = { max_length = 128, pad_to_multiple_of = 16, device = flags.device }
  local ids, mask = tokenizer:encode_batch(texts, options)
  return ids - 1, mask:to("int64"), lg.tensor(wanted, { dtype = "int64", device = flags.device })
end

lg.seed(1)
local held_count = math.ceil(#labels / 5)
local order = lg.randperm(#labels)
local held_out, trained_on = order[{ { 1, held_count } }], order[{ { held_count + 1, -1 } }]
local model = Classifier(flags.model .. "/onnx/model.onnx", #classes):to(flags.device)
local optimizer = lg.optim.AdamW({
  { params = model.encoder:parameters() },
  { params = model.head:parameters(), lr_scale = 100 },
}, { lr = 3e-5 })
local step = lg.compile(function(ids, mask, wanted)
  optimizer:zero_grad()
  local loss = lg.cross_entropy(model(ids, mask), wanted)
  loss:backward()
  optimizer:step()
  return loss
end)

---@param rows luagrad.Tensor
---@return luagrad.Tensor
local function logits_of(rows)
  local parts = {}
  for some in lg.data.batches(rows, { size = 32 }) do
    local ids, mask = batch_of(some)
    parts[#parts + 1] = lg.no_grad(model, ids, mask):to("cpu")
  end
  return lg.cat(parts)
end

for epoch = 1, flags.epochs do
  for rows in lg.data.batches(trained_on, { size = 16, shuffle = true }) do
    step(batch_of(rows))
  end
  local accuracy =
    lg.accuracy(logits_of(held_out), lg.tensor(labels, { dtype = "int64" })[held_out])
  print(("epoch %d  held-out accuracy %.1f%%"):format(epoch, 100 * accuracy:item()))
end
if flags.logits then lg.save(flags.logits, logits_of(lg.range(1, #labels))) end

local ids, mask = batch_of(lg.range(1, 2))
local both = { { 1, name = "batch" }, { 2, name = "length" } }
lg.onnx.save(flags.out, model, { ids, mask }, {
  dynamic = { both, both },
  input_names = { "input_ids", "attention_mask" },
  output_names = { "logits" },
})
print(("saved %s, whose logits are for: %s"):format(flags.out, table.concat(classes, ", ")))
