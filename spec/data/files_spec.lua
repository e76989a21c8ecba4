local helper = require("spec.helper")
local io_support = require("spec.io.support")
local lg = require("luagrad")
local process = require("spec.robust.support.process")
local support = require("spec.data.support")
local bytes, data, holds, raises, wav =
  support.bytes, lg.data, helper.holds, helper.raises, support.wav

describe("data sets in files", function()
  local folder, root
  before_each(function()
    folder = io_support.folder()
    root = folder.root
  end)
  after_each(function() folder.remove() end)
  local function shell(command) process.run(("cd %s && %s"):format(root, command)) end
  local function copy(name, to)
    return folder.write(to, io_support.contents(io_support.FILES .. name))
  end

  --- The files' data sets must give on a worker what they give here.
  local function first_batch(dataset, options)
    local alone = support.listed(dataset, options)
    options.workers = 1
    assert.same(alone, support.listed(dataset, options))
    options.workers = nil
    return data.batches(dataset, options)()
  end

  it("finds a folder's pictures by class, skips the rest, and names a damaged one", function()
    shell(
      "mkdir -p dog/puppies cat/@eaDir empty .cache __MACOSX && touch README cat/a.txt cat/._a.png"
    )
    copy("grey.jpg", "dog/puppies/b.JPEG")
    copy("rgba.png", "dog/a.png")
    copy("grey16.png", "cat/a.png")
    copy("grey.jpg", ".cache/a.jpg")
    copy("grey.jpg", "cat/@eaDir/thumbnail.jpg")
    local pictures = data.image_folder(root)
    assert.same({ { "cat", "dog" }, { 1, 2, 2 } }, { pictures.classes, pictures.labels:totable() })
    assert.same({ root .. "README", root .. "cat/a.txt" }, pictures.skipped)
    assert.equal(root .. "dog/puppies/b.JPEG", pictures:name(3))
    holds(pictures:get(2), data.read_image(root .. "dog/a.png", { channels = 3 }))
    local small = pictures:map(data.transforms.random_resized_crop(4))
    local x, labels = first_batch(small, { size = 3, seed = 1 })
    assert.same({ "{3, 3, 4, 4}", { 1, 2, 2 } }, { tostring(x.shape), labels:totable() })
    local options = { size = 200, weights = "balanced", draws = 200, seed = 1 }
    assert.near(1.5, select(2, data.batches(small, options)()):to("float32"):mean():item(), 0.1)

    holds(data.image_folder(root, { classes = { "dog", "ant", "cat" } }).labels, { 3, 1, 1 })
    raises(function() data.image_folder(root, { classes = { "dog" } }) end, '"cat"')
    raises(function() data.image_folder(root .. "cat") end, "a folder of them for each class")
    raises(function() data.image_folder(root .. "none") end, root .. "none", "No such file")
    shell("truncate -s -9 dog/puppies/b.JPEG")
    raises(function() support.listed(small, { workers = 2 }) end, "sample 3", "b.JPEG", "cut short")
    shell("touch empty/a.webp")
    raises(function() data.image_folder(root) end, "a.webp", "not PNG or JPEG")
    shell("rm empty/a.webp && ln -s . cat/loop")
    raises(function() data.image_folder(root) end, "32 folders deep")
  end)

  it("reads windows of tokens from each kind of file, with ids from 1", function()
    local ids = bytes("uint16_t", 0, 1, 2, 3, 4, 65535)
    folder.write("08.bin", ids)
    folder.write("09.bin", bytes("int32_t", 20240520, 1, 6) .. ("\0"):rep(1012) .. ids)
    lg.save(root .. "a.npy", lg.range(10, 13):to("int32"))
    local options = { length = 2, stride = 3, dtype = "uint16" }
    local x, y = first_batch(data.token_file(root .. "{08..09}.bin", options), { size = 9 })
    assert.same({ { 1, 2 }, { 4, 5 }, { 1, 2 }, { 4, 5 } }, x:totable())
    assert.same({ "int64", { 5, 65536 } }, { y.dtype, y[4]:totable() })
    holds(select(2, data.token_file(root .. "a.npy", { length = 3 }):get(1)), { 12, 13, 14 })

    local function open(path) return data.token_file(path, options):get(1) end
    folder.refuses("b.bin", ids .. "x", "middle of a token", open)
    folder.refuses("b.bin", ids:sub(1, 4), "too short", open)
    folder.refuses("b.bin", io_support.contents(root .. "09.bin"):sub(1, -3), "cut short", open)
    raises(function() open(root .. "a.npy") end, "int32, not uint16")
    raises(function() data.token_file(root .. "08.bin", { length = 1 }) end, "give its dtype")
  end)

  it("reads a token file that is larger than memory", function()
    shell("truncate -s 1T large.bin && printf '\\7\\0' >>large.bin")
    local windows = data.token_file(root .. "large.bin", { length = 4, dtype = "uint16" })
    assert.equal(2 ^ 37, windows.count)
    holds(select(2, windows:get(windows.count)), { 1, 1, 1, 8 })
  end)

  it("reads the samples of tar shards in each format, wherever their files lie", function()
    local long = "v1.0/" .. ("n"):rep(96)
    shell("mkdir v1.0 && echo 4 >a.cls && echo notes >README.md && echo é >a.txt && touch ._a.cls")
    copy("grey.jpg", "a.JPG")
    copy("rgba.png", long .. ".png")
    shell(("ln a.cls %s.cls && printf b >%s.txt"):format(long, long))
    for i, format in ipairs({ "gnu", "pax", "ustar" }) do
      local files = "a.cls L.png README.md a.txt L.cls ._a.cls a.JPG L.txt"
      shell(("tar -cf %d.tar --format=%s %s"):format(i, format, files:gsub("L", long)))
    end
    local shards = data.tar_shards(root .. "{1..3}.tar", { "jpg;png", "cls", "txt" })
    assert.same({ 6, root .. "3.tar: " .. long .. ".png" }, { shards.count, shards:name(6) })
    holds(shards:get(4), data.read_image(root .. long .. ".png", { channels = 3 }))
    local _, labels, texts = first_batch(shards:map(data.transforms.resize({ 2, 2 })), { size = 6 })
    holds(labels, { 5, 5, 5, 5, 5, 5 })
    assert.same({ "é\n", "b", "é\n", "b", "é\n", "b" }, texts)

    local whole = io_support.contents(root .. "1.tar")
    local function open(path) return data.tar_shards(path, { "cls" }):get(1) end
    folder.refuses("b.tar", whole:sub(1, 1024), "cut short", open)
    folder.refuses("b.tar", whole:sub(1, 600), "cut short", open)
    folder.refuses("b.tar", whole:gsub("README", "RAEDMX"), "checksum", open)
    folder.refuses("b.tar", whole:gsub("4\n", "x\n", 1), "a.cls: it is not a class number", open)
    shell("gzip 1.tar && ln -s a.cls b.cls && tar -cf links.tar b.cls")
    raises(function() open(root .. "1.tar.gz") end, "gunzip")
    raises(function() open(root .. "links.tar") end, "b.cls", "a link")
    raises(function() data.tar_shards(root .. "2.tar", { "jpg", "cls" }) end, "has no jpg")
  end)

  it("drops no sample of a tar shard without a word", function()
    local function open(name) return data.tar_shards(root .. name, { "cls" }) end
    shell("echo 1 >a.cls && echo 2 >b.cls && cp b.cls 10.30.cls && tar -cf a.tar a.cls a.cls")
    shell("tar -cf b.tar b.cls && cat a.tar b.tar >both.tar && cat b.tar b.tar >twice.tar")
    holds(first_batch(open("both.tar"), { size = 3 }), { 2, 3 })
    raises(function() open("twice.tar") end, '"b.cls" is in the archive twice')
    shell("tar -cf dots.tar a.cls 10.30.cls")
    raises(function() open("dots.tar") end, "10.30.cls", "first dot")
  end)

  it("says what a file of another kind is", function()
    local function tokens(path) return data.token_file(path, { length = 1, dtype = "uint16" }) end
    local function shard(path) return data.tar_shards(path, { "cls" }) end
    folder.refuses("a.bin", "[101, 2023, 2003]\n", "numbers as text", tokens)
    folder.refuses("a.bin", lg.encode({ ids = lg.ones(2) }), "not a file of tokens", tokens)
    folder.refuses("a.tar", "\2537zXZ\0", "unxz", shard)
    folder.refuses("a.jpg", "RIFF\4\0\0\0WEBP", "WebP", data.read_image)
    folder.refuses("a.wav", "fLaC\0\0\0\34", "FLAC", data.read_wav)
  end)

  it("finds the end of the sound in RF64, and in what was written to a pipe", function()
    local frames = bytes("int16_t", 2 ^ 14, -2 ^ 13)
    for _, size in ipairs({ 0x7fff0000, 0x7fffffff }) do
      local piped = wav({ 1, 1, 16, size = size }, frames)
      holds(data.read_wav(folder.write("a.wav", piped)), { 0.5, -0.25 })
    end
    local chunks = wav({ 1, 1, 16, size = 2 ^ 32 - 1 }, frames):sub(13)
    local sizes = support.chunk("ds64", bytes("uint64_t", 0, 4, 2))
    local long = "RF64\255\255\255\255WAVE" .. sizes .. chunks .. support.chunk("LIST", "more")
    holds(data.read_wav(folder.write("a.wav", long)), { 0.5, -0.25 })
  end)

  it("reads WAV files of each depth", function()
    local encodings = {
      { 1, 2, 8, frames = "\0\192\128\96" },
      { 1, 2, 16, frames = bytes("int16_t", -2 ^ 15, 2 ^ 14, 0, -2 ^ 13), size = 2 ^ 32 - 1 },
      { 1, 2, 24, frames = "\0\0\128\0\0\64\0\0\0\0\0\224", is_extensible = true },
      { 1, 2, 32, frames = bytes("int32_t", -2 ^ 31, 2 ^ 30, 0, -2 ^ 29) },
      { 3, 2, 32, frames = bytes("float", -1, 0.5, 0, -0.25), more = support.chunk("LIST", "odd") },
      { 3, 2, 64, frames = bytes("double", -1, 0.5, 0, -0.25) },
    }
    for _, format in ipairs(encodings) do
      local path = folder.write("a.wav", wav(format, format.frames))
      local x, rate = data.read_wav(path)
      assert.same(
        { "float32", { { -1, 0 }, { 0.5, -0.25 } }, 8000 },
        { x.dtype, x:totable(), rate }
      )
      holds(data.read_wav(path, { start = 2, frames = 5 }), { 0, -0.25 })
    end
    holds(data.read_wav(folder.write("a.wav", wav({ 1, 1, 24 }, "\1\2\0"))) * 2 ^ 23, { 513 })
    folder.refuses("a.wav", wav({ 1, 1, 16 }, "abcd"):sub(1, -3), "cut short", data.read_wav)
    folder.refuses("a.wav", wav({ 7, 1, 8 }, "abcd"), "mu-law", data.read_wav)
    folder.refuses("a.wav", wav({ 1, 0, 8 }, "abcd"), "damaged", data.read_wav)
  end)

  it("reads a folder of sounds at one rate, or of any files", function()
    shell("mkdir no yes")
    folder.write("no/a.wav", wav({ 1, 1, 8 }, "\0"))
    folder.write("yes/a.wav", wav({ 1, 1, 8 }, "\192\192"))
    local words = data.wav_folder(root)
    local x, labels = first_batch(words, { size = 2, pad = 0 })
    assert.same({ 8000, { { { -1, 0 } }, { { 0.5, 0.5 } } } }, { words.rate, x:totable() })
    holds(labels, { 1, 2 })
    folder.write("yes/a.wav", wav({ 1, 1, 8, rate = 44100 }, "\0"))
    raises(function() words:get(2) end, "yes/a.wav", "44100", "8000")
    assert.same({ #root + 9, 2 }, { data.class_folder(root, { ".WAV" }, string.len):get(2) })
  end)

  it("reads HDF5 arrays whole and by rows", function()
    local path = "spec/data/arrays.h5"
    local x, y =
      first_batch(data.hdf5_file(path, { "train/x", "train/y" }), { size = 3, start = 2 })
    assert.same(
      { { { 2.25, 2.5, 2.75 } }, "int16", { 300 } },
      { x:totable(), y.dtype, y:totable() }
    )
    assert.same({ false, true, false }, data.read_hdf5(path, "flags")[2]:totable())
    assert.equal(1.5, data.read_hdf5(path, "half"):item())
    local causes = { large = "int64", words = "strings", unwritten = "limit", ["train/z"] = "x, y" }
    for name, cause in pairs(causes) do
      raises(function() data.read_hdf5(path, name) end, path, name, cause)
    end
    raises(function() data.hdf5_file(path, { "flags", "large" }) end, "1 rows", "flags has 4")
    local whole = io_support.contents(path)
    local function open(file) return data.read_hdf5(file, "train/x") end
    folder.refuses("a.h5", whole:sub(1, -2), "cut short", open)
    folder.refuses("a.h5", whole:gsub("\120\94", "\120\95"), "damaged", open)
    folder.refuses("a.h5", whole:sub(2), "not an HDF5 file", open)
  end)

  describe("HDF5's child process", function()
    local UNCHECKED = "spec/data/unchecked.h5"
    local function last_of(dataset, row) return dataset:get(row)[-1]:item() end

    it("sends a large array in pieces", function()
      local wide = data.read_hdf5(UNCHECKED, "wide")
      assert.same({ 1, 2, 3 }, { wide[1][1]:item(), wide[9][-1]:item(), wide:sum():item() })
    end)

    it("takes the crash that a damaged type causes", function()
      local function open(file) return data.read_hdf5(file, "flags") end
      -- An enumeration of two members, whose size of 1 byte becomes 16 MiB.
      local whole = io_support.contents(UNCHECKED)
      local damaged, count = whole:gsub("\24\2%z%z\1%z%z", "\24\2\0\0\1\0\255")
      assert.equal(1, count)
      folder.refuses("a.h5", damaged, "flags", open)
      assert.same({ false, true, false }, open(UNCHECKED)[2]:totable())
    end)

    it("takes the crash that a later chunk causes, and reads on", function()
      -- The record of the chunk at row 9 now says that it is not compressed.
      local place = "\8" .. ("%z"):rep(23)
      local damaged, count =
        io_support.contents(UNCHECKED):gsub("(%Z[\15\16]%z%z)%z(%z%z%z" .. place .. ")", "%1\1%2")
      assert.equal(1, count)
      local rows = data.hdf5_file(folder.write("a.h5", damaged), { "wide" })
      assert.equal(1, rows:get(1)[1]:item())
      raises(function() last_of(rows, 9) end, "a.h5", "wide", "damaged")
      assert.equal(1, rows:get(1)[1]:item())
    end)

    it("reads a file that was written again", function()
      local path = folder.write("a.h5", io_support.contents(UNCHECKED))
      local before = data.hdf5_file(path, { "wide" })
      assert.equal(2, last_of(before, 9))
      folder.write("a.h5", io_support.contents("spec/data/arrays.h5"))
      assert.equal(2.75, last_of(data.hdf5_file(path, { "train/x" }), 4))
      raises(function() last_of(before, 9) end, "a.h5", "wide", "no such array")
    end)
  end)
end)
