local helper = require("spec.helper")
local lg = require("luagrad")

local support = { FILES = "spec/io/files/" }

function support.contents(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

--- The standard output of a shell command.
function support.output(command)
  local pipe = assert(io.popen(command))
  local text = pipe:read("*a")
  pipe:close()
  return text
end

--- A new folder. Call `remove` when done with it.
function support.folder()
  local folder = { root = support.output("mktemp -d"):gsub("\n", "") .. "/" }
  function folder.remove() os.execute("rm -r " .. folder.root) end
  function folder.list() return support.output("ls -A " .. folder.root) end
  function folder.write(name, bytes)
    local file = assert(io.open(folder.root .. name, "wb"))
    file:write(bytes)
    file:close()
    return folder.root .. name
  end
  --- Asserts that loading the bytes names the file and the cause, and makes no large tensor.
  function folder.refuses(name, bytes, cause, load)
    local path, before = folder.write(name, bytes), lg.memory().peak
    helper.raises(function() return (load or lg.load)(path) and nil end, path, cause)
    assert(lg.memory().peak < before + 2 ^ 20, "a large allocation")
  end
  return folder
end

--- A tree as plain values, for assert.same.
function support.plain(tree)
  return lg.tree_map(function(x) return { x.dtype, tostring(x.shape), x:totable() } end, tree)
end

--- What make_files.py gives NumPy and safetensors.
function support.python_arrays()
  local arrays = {
    ["größe/数"] = lg.tensor(7.5, { dtype = "float64" }),
    empty = lg.zeros({ 0, 3 }, { dtype = "int16" }),
  }
  for dtype in ("bool uint8 int8 int16 int32 int64 float16 float32 float64"):gmatch("%S+") do
    arrays[dtype] = lg.range(0, 5):reshape(2, 3):to(dtype)
  end
  return arrays
end

return support
