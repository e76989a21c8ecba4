-- Data sets with a folder of files for each class.
local Dataset = require("luagrad.data.dataset")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local folders = require("luagrad.io.folders")
local lg = require("luagrad.internal.api")
local picture = require("luagrad.data.picture")
local scope = require("luagrad.internal.scope")
local sound = require("luagrad.data.sound")
local strings = require("luagrad.data.strings")

---@class luagrad.data
local data = {}

-- It also ends a loop of symbolic links.
local MAX_DEPTH = 32
-- A folder of these is a class that cannot be read, and not a stray folder.
local OTHER_PICTURES = " avif bmp gif heic pgm ppm tif tiff webp "
-- Those of macOS's archives, of Synology's thumbnails and of deleted files.
local SYSTEM_FOLDERS =
  { __MACOSX = true, ["@eaDir"] = true, ["#recycle"] = true, ["$RECYCLE.BIN"] = true }

--- Whether an entry is a system's or a program's own, such as macOS's "._cat.jpg".
---@param name string
---@return boolean
local function is_hidden(name) return name:find("^%.") ~= nil or SYSTEM_FOLDERS[name] == true end

---@param name string
---@return string
local function extension_of(name) return (name:match("%.(%w+)$") or ""):lower() end

--- Adds the files in and below a folder to `found`, in the order of their names.
---@param folder string
---@param found string[]
---@param depth integer
---@return string[] found
local function walk(folder, found, depth)
  if depth > MAX_DEPTH then fail("%s is over the limit of %d folders deep", folder, MAX_DEPTH) end
  local names, is_folder = folders.list(folder)
  for _, name in ipairs(names) do
    if not is_hidden(name) and is_folder[name] then
      walk(folder .. "/" .. name, found, depth + 1)
    elseif not is_hidden(name) then
      found[#found + 1] = folder .. "/" .. name
    end
  end
  return found
end

--- The files of one class. The others are added to `skipped`.
---@param folder string
---@param extensions table<string, true>
---@param skipped string[]
---@return string[]
local function find_samples(folder, extensions, skipped)
  local paths, unread = {}, nil
  for _, path in ipairs(walk(folder, {}, 1)) do
    local extension = extension_of(path)
    table.insert(extensions[extension] and paths or skipped, path)
    if OTHER_PICTURES:find(" " .. extension .. " ", 1, true) then unread = path end
  end
  if #paths == 0 and unread and extensions == picture.EXTENSIONS then
    fail("%s has only pictures that are not PNG or JPEG, such as %s", folder, unread)
  end
  return paths
end

---@param root string
---@param extensions table<string, true>
---@param read fun(path: string): any
---@param given? string[]
---@return luagrad.Dataset
local function open(root, extensions, read, given)
  local classes, numbers, paths, labels, skipped = {}, {}, {}, {}, {}
  for i, class in ipairs(given or {}) do
    if numbers[class] then fail("classes has %q twice", class) end
    classes[i], numbers[class] = class, i
  end
  local names, is_folder = folders.list(check.string(root, "the folder"))
  root = root:gsub("/+$", "")
  for _, name in ipairs(names) do
    local is_class = is_folder[name] and not is_hidden(name)
    local found = is_class and find_samples(root .. "/" .. name, extensions, skipped) or {}
    for _, path in ipairs(found) do
      if not numbers[name] then
        if given then fail("%s has the class %q, which is not in classes", root, name) end
        classes[#classes + 1], numbers[name] = name, #classes + 1
      end
      paths[#paths + 1], labels[#labels + 1] = path, numbers[name]
    end
    if not (is_class or is_hidden(name)) then skipped[#skipped + 1] = root .. "/" .. name end
  end
  if #paths == 0 then fail("%s has no samples; it needs a folder of them for each class", root) end

  local packed, label_of = strings.pack(paths), scope.keep(lg.tensor(labels, { dtype = "int64" }))
  local function name(i) return strings.get(packed, i) end
  local dataset = Dataset._new(
    #paths,
    function(i) return read(name(i)), label_of[i]:item() end,
    name
  )
  dataset.labels, dataset.classes, dataset.skipped = label_of, classes, skipped
  return dataset
end

---@param value any
---@param name string
local function check_names(value, name) check.list(value, name, check.string) end

---@class luagrad.ImageFolderOptions
---@field channels? integer As for `read_image`, but 3 unless given
---@field classes? string[] Their order, such as the training set's. Otherwise they are sorted

local IMAGE_OPTIONS = { channels = picture.check_channels, classes = check_names }

--- A data set of the PNG and JPEG files in `root`, which has a folder for each class. A sample is a
--- picture, as `read_image` gives it, and its label from 1. Other files are skipped.
--- ```lua
--- local ok, photos = pcall(lg.data.image_folder, "photos", { channels = 3 })
--- print(ok and photos.classes[photos.labels[1]:item()] or photos)
--- ```
---@param root string
---@param options? luagrad.ImageFolderOptions
---@return luagrad.Dataset
function data.image_folder(root, options)
  options = check.options(options, IMAGE_OPTIONS)
  local channels = options.channels or 3
  local function decode(source) return picture.read(source, channels) end
  local function read(path) return (Source.with_file(path, decode)) end
  return open(root, picture.EXTENSIONS, read, options.classes)
end

--- As `image_folder`, for WAV files, as `read_wav` gives them. All must have the rate of the first,
--- which is the data set's `rate`.
--- ```lua
--- local ok, words = pcall(lg.data.wav_folder, "words")
--- print(ok and words.rate or words)
--- ```
---@param root string
---@param options? { classes?: string[] }
---@return luagrad.Dataset
function data.wav_folder(root, options)
  local classes, rate = check.options(options, { classes = check_names }).classes, nil
  local function decode(source)
    local frames, own = sound.read(source)
    if own ~= rate then source:fail("its rate is %d Hz, but the first file's is %d", own, rate) end
    return frames
  end
  local function read(path) return (Source.with_file(path, decode)) end
  local dataset = open(root, { wav = true }, read, classes)
  rate = Source.with_file(dataset._name(1), sound.read_header).rate
  dataset.rate = rate
  return dataset
end

--- As `image_folder`, for files of any kind. It takes those whose names have one of the
--- `extensions`, and a sample is the first result of `read(path)`, and the label.
--- ```lua
--- local ok, arrays = pcall(lg.data.class_folder, "arrays", { "npy" }, lg.load)
--- print(ok and arrays.count or arrays)
--- ```
---@param root string
---@param extensions string[]
---@param read fun(path: string): any
---@param options? { classes?: string[] }
---@return luagrad.Dataset
function data.class_folder(root, extensions, read, options)
  local classes, wanted = check.options(options, { classes = check_names }).classes, {}
  for _, extension in ipairs(check.list(extensions, "extensions", check.string)) do
    wanted[extension_of("." .. extension)] = true
  end
  local dataset = open(root, wanted, check.callable(read, "read"), classes)
  dataset._is_pure = false
  return dataset
end

return define.submodule(data)
