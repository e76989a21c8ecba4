-- For each parser: `samples()` that it accepts, `words` of its format, and `read(text)`. An error
-- must hold the text `names`. `check(result, text)` is given what was read without one.
local ffi = require("ffi")
local lg = require("luagrad")
local process = require("spec.robust.support.process")
local wav = require("spec.data.support").wav

local function words(text)
  local list = {}
  for word in text:gmatch("%S+") do
    list[#list + 1] = word
  end
  return list
end

-- Reads the ends of every tensor, so that a sanitizer sees one that reaches outside its memory.
local function touch(value, seen)
  seen = type(seen) == "table" and seen or {}
  if lg.is_tensor(value) then
    if value:numel() > 0 then
      local first, last = value, value
      for _ = 1, value.ndim do
        first, last = first[1], last[-1]
      end
      assert(first:item() ~= nil and last:item() ~= nil)
    end
  elseif type(value) == "table" and not seen[value] then
    seen[value] = true
    for _, item in pairs(value) do
      touch(item, seen)
    end
  end
end

local function file_format(extension, load, target)
  target.names, target.check = "fuzzed." .. extension, touch
  function target.read(text)
    process.write(target.names, target.repair and target.repair(text) or text)
    return load(target.names)
  end
  return target
end

local function saved(extension, value)
  lg.save("sample." .. extension, value)
  return process.read("sample." .. extension)
end

local function bytes(ctype, ...)
  local array = ffi.new(ctype .. "[?]", select("#", ...), { ... })
  return ffi.string(array, ffi.sizeof(array))
end

local function matrix(dtype) return lg.range(1, 6):reshape(2, 3):to(dtype) end

local targets = {}

targets.safetensors = file_format("safetensors", lg.load, {
  words = words(
    [[{ } [ ] , : " \" \u0000 \ud800 null true 1e999 -0 0.5 "dtype" "shape" "data_offsets"
    "__metadata__" BOOL U8 U16 U64 I64 F16 BF16 F64 F8_E4M3 [] {} ""]]
  ),
  samples = function()
    local shared = matrix("float16")
    local foreign = '{"a":{"dtype":"U16","shape":[2,1],"data_offsets":[0,4]},"__metadata__":{}}'
    return {
      lg.encode({ weight = matrix("float32"), mask = matrix("bool"), none = lg.zeros(0, 3) }),
      lg.encode({ tied = shared, twice = shared }),
      lg.encode({
        1.5,
        "text",
        { shared, shared, [7] = true, [false] = 0 / 0 },
        step = lg.tensor(3),
      }),
      lg.encode(matrix("int64")),
      bytes("int64_t", #foreign) .. foreign .. "abcd",
    }
  end,
  -- Without a length that fits, a header that has grown or shrunk would never be parsed.
  repair = function(text)
    local header = #text % 4 > 0 and text:match("^%b{} *", 9)
    return header and bytes("int64_t", #header) .. text:sub(9) or text
  end,
})

targets.npy = file_format("npy", lg.load, {
  words = words(
    [['descr' 'fortran_order' 'shape' True False ( ) , ' " { } >f8 <u2 >u4 |b1 <c8 |O <U3 3L ()]]
  ),
  samples = function()
    local plain = saved("npy", matrix("float32"))
    return {
      plain,
      (plain:gsub("False", "True "):gsub("<f4", ">i4")),
      saved("npy", matrix("bool")),
      saved("npy", lg.tensor(2, { dtype = "float16" })),
      saved("npy", lg.zeros(0, 4)),
    }
  end,
  repair = function(text)
    local header = #text % 4 > 0 and text:match("^[^\n]*\n", 11)
    return header and text:sub(1, 8) .. bytes("uint16_t", #header) .. text:sub(11) or text
  end,
})

targets.npz = file_format("npz", lg.load, {
  words = { "PK\1\2", "PK\3\4", "PK\5\6", "PK\6\6", ".npy", "../" },
  samples = function() return { saved("npz", { a = matrix("int8"), b = matrix("float64") }) } end,
})

-- The older format has no checksum, so its damage reaches the pickle.
targets.pytorch = file_format("pt", lg.load, {
  words = words(
    [[( ) } ] t e u s a b R Q N 0 1 . Long Bool Half UntypedStorage Size device]]
      .. " \136 \133 \134 \147 \148 \138 h\3 h\9 q\9 K\0 J\255\255\255\255 I01 L G"
  ),
  samples = function()
    local legacy = process.read(process.absolute("spec/io/files/legacy.pt"))
    return { legacy, legacy, process.read(process.absolute("spec/io/files/zip.pt")) }
  end,
})

targets.shards = file_format("json", lg.load, {
  words = words([[{ } [ ] , : " null 1 \u0000 "a" "b" "weight_map" ../ pt json npy]]),
  samples = function()
    lg.save("fuzzed.json.safetensors", { a = matrix("int8"), b = matrix("float32") })
    return { '{"weight_map":{"a":"fuzzed.json.safetensors"},"metadata":{"total_size":30}}' }
  end,
})

local function int(...) return bytes("int32_t", ...) end
local function t7_text(text) return int(#text) .. text end
local function t7_number(value) return int(1) .. bytes("double", value) end
local function t7_object(id, class, body)
  return int(4, id) .. t7_text("V 1") .. t7_text(class) .. body
end
local function t7_tensor(id, strides, storage)
  local layout = int(2) .. bytes("int64_t", 2, 3, strides[1], strides[2], 1)
  return t7_object(id, "torch.FloatTensor", layout .. storage)
end
local STORAGE =
  t7_object(9, "torch.FloatStorage", bytes("int64_t", 6) .. bytes("float", 1, 2, 3, 4, 5, 6))

targets.t7 = file_format("t7", lg.load, {
  words = {
    int(0),
    int(1, 1, -393216),
    int(3, 1),
    int(4, 9),
    int(5, 1),
    int(3, 7, 1),
    "Long",
    "Byte",
    "Cuda",
    "Storage",
    "Tensor",
  },
  samples = function()
    local views = t7_number(1)
      .. t7_tensor(2, { 3, 1 }, STORAGE)
      .. t7_number(2)
      .. t7_tensor(3, { 1, 2 }, int(4, 9))
    local closure = int(8, 4) .. t7_text("code") .. int(3, 5, 0)
    return {
      t7_tensor(1, { 3, 1 }, STORAGE),
      int(3, 1, 2) .. views,
      int(3, 1, 2) .. int(2) .. t7_text("self") .. int(3, 1) .. int(5, 1) .. closure,
      t7_object(
        1,
        "nn.Linear",
        int(3, 2, 1) .. int(2) .. t7_text("bias") .. t7_tensor(3, { 0, 1 }, STORAGE)
      ),
    }
  end,
})

targets.idx = file_format("idx", function(path) return lg.data.read_idx(path) end, {
  words = { "\0\0\0\1", "\0\0\0\0", "\31\139", "\14", "\11" },
  samples = function()
    local images = "\0\0\8\3" .. "\0\0\0\2\0\0\0\2\0\0\0\3" .. ("pixels"):rep(2)
    process.write("sample.idx", images)
    process.run("gzip -n sample.idx")
    local zipped = process.read("sample.idx.gz")
    os.remove("sample.idx.gz")
    return { images, zipped, "\0\0\13\1\0\0\0\2" .. "12345678", "\0\0\11\0ab" }
  end,
})

local CSV_OPTIONS = { {}, {}, { header = false }, { separator = ";", decimal = "," }, { skip = 1 } }

targets.csv = file_format("csv", function(path)
  local options = CSV_OPTIONS[#process.read(path) % #CSV_OPTIONS + 1]
  return lg.data.read_csv(path, options)
end, {
  words = {
    ",",
    ";",
    "\t",
    '"',
    '""',
    "\n",
    "\r\n",
    "\r",
    "\0",
    " ",
    "\239\187\191",
    "\255\254",
    "\254\255",
    "NaN",
    "-inf",
    "1e999",
    "0x1p3",
    "-nan(0x5800000000001)",
    "1,5",
    "sep=;\n",
    "#",
    "\233",
  },
  samples = function()
    return {
      "x,y,name\n1,2.5,ann\n,-3e2,bob\n",
      '\239\187\191"a ""b""",c\r\n"1\n2",3\r\n',
      "title\nx;y\n1,5;2\n3;4,25",
      "\255\254" .. ("x\ty\n1\t2\n"):gsub(".", "%0\0"),
    }
  end,
})

-- Some damage shows only when a node runs.
targets.onnx = file_format("onnx", function(path)
  local model, inputs = lg.onnx.load(path), {}
  for i in ipairs(model.input_names) do
    inputs[i] = matrix("float32")
  end
  return { model(unpack(inputs)) }
end, {
  words = words("Add Pow Pad Max Tile Gemm Conv TopK Cast Size axis \1 \2 \7 \255\255"),
  samples = function()
    local writer = require("spec.onnx.writer")
    local values =
      { w = matrix("float32"), at = writer.ints({ 1, 0 }), sizes = writer.ints({ 1, 1, -1 }) }
    values.packed = { dims = { 3 }, data_type = 22, int32_data = { "\127\8" } }
    values.body = { outputs = "n", "n = Transpose x | perm={1,0}" }
    local leak = { name = "F", inputs = "a", outputs = "b", "b = LeakyRelu a | alpha=@s" }
    local samples = {
      { "a = Gemm x w | transB=1", "b = Gather a at | axis=1", "y = Softmax b | axis=-1" },
      { "a = Reshape x sizes", "b = MaxPool a | kernel_shape={2} pads={0,1}", "y = Shape b" },
      {
        "a = own.F x | s=0.5",
        "b = DequantizeLinear packed 0.5",
        "y = Mul a b",
        functions = { leak },
      },
      { "a = Div x 1.4142135", "b = Erf a", "c = Add b 1", "d = Mul x 0.5", "y = Mul c d" },
      { "a = Constant | value_ints={1,2}", "b y = Split x | num_outputs=2 axis=1" },
      { "a = Less 0 1", "y = If a | then_branch=body else_branch=body" },
    }
    for i, graph in ipairs(samples) do
      graph.inputs, graph.outputs, graph.values = "x:float32", "y", values
      samples[i] = writer.bytes(writer.model(graph))
    end
    return samples
  end,
})

local HARD_TEXT = "ab's  Caféﬁe\u{301}\0 中!<|end|> [MASK]</s> <m> 11.\r\n🙂"

-- Some damage shows only when a text needs the part.
targets.tokenizer = file_format("json", function(path)
  local tokenizer = lg.tokenizer.load(path)
  local known = {}
  for _, id in ipairs(tokenizer:encode({ HARD_TEXT, "a" })) do
    known[#known + 1] = tokenizer:id_to_token(id) and id or nil
  end
  assert(require("luagrad.io.text").is_utf8(tokenizer:decode(known)), "the text is not UTF-8")
  return tokenizer:encode_batch({ HARD_TEXT, "" }, { max_length = 99, pad_to_multiple_of = 2 })
end, {
  words = words([[{ } [ ] , : " \u0000 null true false 1e999 0.5 [] {} "" Sequence Strip Replace
    Metaspace Split Whitespace Lowercase ByteLevel WordLevel Unigram CTC Regex Contiguous //// AAAA
    ( (?<=a) * | \\K \\X é]]),
  samples = function()
    local folder, samples = process.absolute("spec/tokenizer/files/"), {}
    for i, name in ipairs({ "gpt2", "bert", "t5", "llama" }) do
      samples[i] = process.read(folder .. name .. ".json")
    end
    return samples
  end,
})

local function ends_of(dataset)
  return dataset.count > 0 and { { dataset:get(1) }, { dataset:get(dataset.count) } }
end

targets.wav = file_format("wav", function(path) return lg.data.read_wav(path) end, {
  words = { "fmt ", "data", "LIST", "RF64", "\254\255", "\255\255\255\255", "\24\0", "\3\0" },
  samples = function()
    local frames = ("frames"):rep(4)
    return {
      wav({ 1, 2, 16 }, frames),
      wav({ 1, 1, 24, is_extensible = true }, frames),
      wav({ 3, 1, 64 }, frames),
    }
  end,
})

targets.tokens = file_format(
  "bin",
  function(path) return ends_of(lg.data.token_file(path, { length = 2, dtype = "uint16" })) end,
  {
    words = { int(20240520), int(20240801), "<u2", ">u2", "True" },
    samples = function()
      local header = int(20240520, 1, 3) .. ("\0"):rep(1012)
      return { "tokens", header .. "tokens", saved("npy", matrix("uint16")) }
    end,
  }
)

local function with_checksum(block)
  local before, after, sum = block:sub(1, 148), block:sub(157), 8 * 32
  for _, byte in ipairs({ (before .. after):byte(1, -1) }) do
    sum = sum + byte
  end
  return block:find("^ustar", 258) and before .. ("%06o\0 "):format(sum) .. after
end

targets.tar = file_format(
  "tar",
  function(path) return ends_of(lg.data.tar_shards(path, { "cls", "npy" })) end,
  {
    words = {
      "\128",
      "77777777777",
      "ustar\0",
      "L",
      "x",
      "1",
      "20 size=99999999999\n",
      ".cls",
      "/",
    },
    samples = function()
      local archives = {}
      process.write("sample.cls", "1")
      saved("npy", matrix("int8"))
      for i, format in ipairs({ "gnu", "pax --pax-option=delete=?time,comment:=a" }) do
        local fixed = "-b 1 --mtime=@0 --owner=a:0 --group=a:0 --mode=600"
        archives[i] =
          process.run(("tar -c %s --format=%s sample.cls sample.npy"):format(fixed, format))
      end
      return archives
    end,
    -- With a wrong checksum, a header would never be parsed.
    repair = function(text) return (text:gsub(("."):rep(512), with_checksum)) end,
  }
)

local ARRAYS, read_hdf5 = process.read("spec/data/arrays.h5"), lg.data.read_hdf5

targets.hdf5 = file_format(
  "h5",
  function(path) return { read_hdf5(path, "train/x"), read_hdf5(path, "flags") } end,
  {
    words = { "OHDR", "FAHD", "\255\255\255\255" },
    samples = function() return { ARRAYS } end,
    -- Each refusal costs a new child process.
    max_inputs = 200,
  }
)

-- Operands of ones that fit the equation: a letter's size comes from its code.
local function size_of(letter) return letter:byte() % 3 + 1 end

targets.einsum = {
  names = "einsum: ",
  words = words("i j k A Z , -> ... .. - > ii ,ij é"),
  samples = function()
    return { "ij,jk->ik", "ii", "...ij,...jk", "bij,bkj,k->b", "i,i,i->", "a...b->b...a", ",i" }
  end,
  read = function(text)
    local operands, sizes = {}, {}
    for part in (text:gsub("%->.*", "") .. ","):gmatch("([^,]*),") do
      local shape = {}
      for letter in part:gsub("%.%.%.", "?"):gmatch("[A-Za-z?]") do
        shape[#shape + 1], sizes[letter] = letter == "?" and 2 or size_of(letter), true
      end
      local fits = #shape <= 8 and #operands < 100
      operands[#operands + 1] = lg.ones(fits and shape or {}, { dtype = "float64" })
    end
    local count = 1
    for letter in pairs(sizes) do
      count = count * (letter == "?" and 2 or size_of(letter))
    end
    return count < 1e6 and { lg.einsum(text, operands), count }
  end,
  -- Each combination of the letters adds 1 to one element.
  check = function(result) assert(not result or result[1]:sum():item() == result[2]) end,
}

targets.elementwise = {
  names = "elementwise: ",
  words = words(
    [[x y z ( ) , ; = + - * / ^ % < >= == ~= 0 1e308 1e-320 0x1p4 .5 pi inf nan exp( where( maximum(
    polygamma( clamp( isnan( floor( " \ /* # %s]]
  ),
  samples = function()
    return {
      "x * exp(y)",
      "where(x > 0, x ^ 2, -y % 3)",
      "maximum(x, y) / (1.5e-3 + abs(y))",
      "-(-x) - pi",
    }
  end,
  read = function(text) return lg.elementwise({ inputs = { "x", "y" }, value = text }) end,
  -- What parses must run and be differentiated, or be refused for its size.
  check = function(op)
    local x = lg.tensor({ 0.5, -2, 0 }, { requires_grad = true })
    local ok, message = pcall(function()
      local y = op(x, lg.tensor({ 3, 0, 0.25 }))
      if y.requires_grad then y:sum():backward() end
    end)
    assert(ok or message:find("at most %d+"), message)
  end,
}

return targets
