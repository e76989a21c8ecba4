-- Arrays in HDF5 files.
local Dataset = require("luagrad.data.dataset")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local libhdf5 = require("luagrad.data.libhdf5")

---@class luagrad.data
local data = {}

--- Reads an array of numbers or booleans from an HDF5 file. `name` may lead through groups.
--- ```lua
--- local ok, labels = pcall(lg.data.read_hdf5, "digits.h5", "train/labels")
--- print(ok and labels + 1 or labels)
--- ```
---@param path string
---@param name string
---@return luagrad.Tensor
function data.read_hdf5(path, name)
  return libhdf5.read_whole(path, check.string(name, "the array's name"))
end

--- A data set of the rows of arrays in an HDF5 file, which are read as they are needed. A sample
--- has a row of each array in `names`.
--- ```lua
--- local ok, digits = pcall(lg.data.hdf5_file, "digits.h5", { "train/images", "train/labels" })
--- print(ok and digits.count or digits)
--- ```
---@param path string
---@param names string[]
---@return luagrad.Dataset
function data.hdf5_file(path, names)
  check.whole(#check.list(names, "names", check.string), "the number of names", 1, 1000)
  local arrays, count = {}, nil
  for i, name in ipairs(names) do
    arrays[i] = libhdf5.open(path, name)
    local rows = arrays[i].shape[1]
    if not rows then fail("%s: %s has no dimensions, and so no rows", path, name) end
    if rows ~= (count or rows) then
      fail("%s: %s has %.0f rows, but %s has %.0f", path, name, rows, names[1], count)
    end
    count = rows
  end
  local read = define.op("hdf5_file", function(position)
    local rows = {}
    for i, array in ipairs(arrays) do
      rows[i] = libhdf5.read_row(array, position)
    end
    return unpack(rows)
  end)
  return Dataset._new(count, read, function(i) return ("%s at row %.0f"):format(path, i) end)
end

return define.submodule(data)
