-- usage: luajit loops.lua LLVM_VERSION FOLDER_OF_OBJECTS
-- Finds the products' inner loops in Arm64 objects, and prints the multiply-adds for each cycle in
-- llvm-mca's models, beside the most that the multiplying instructions alone would allow. A model
-- knows no caches, so these are limits and not times. A float tile that spills is an error.
local version, folder = ...
local PROCESSORS = { "cortex-a55", "cortex-a72", "neoverse-n1", "neoverse-v2" }
local ITERATIONS = 100

-- Each is the innermost loop of a function with the most of an instruction, which does so many
-- multiply-adds. A quantized product takes two of sdot's for each of its own.
local LOOPS = {
  { "float32 tile", "gemm", "multiply_strided_f32", "fmla", 4 },
  { "float32 tile of a convolution", "gemm", "multiply_gathered_f32", "fmla", 4 },
  { "float64 tile", "gemm", "multiply_strided_f64", "fmla", 2 },
  { "bfloat16 tile", "gemm", "multiply_pairs_f32", "bfdot", 8 },
  { "Quantized tile", "quantized", "multiply_panels", "smlal", 4 },
  { "Quantized tile", "quantized", "multiply_panels", "sdot", 8 },
  { "4-bit matrix times a vector", "quantized", "dot_panels", "smull", 4 },
  { "4-bit matrix times a vector", "quantized", "dot_panels", "sdot", 8 },
}

local function output_of(command, ...)
  local pipe = assert(io.popen(command:format(...)))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

-- The lines of each loop that has no branch but its last.
local function innermost_loops(object, name)
  local command = "llvm-objdump-%s --no-show-raw-insn --mattr=+v8.6a --disassemble-symbols=%s %s"
  local listing = output_of(command, version, name, ("%s/%s.o"):format(folder, object))
  local loops, lines, line_at, last_branch = {}, {}, {}, 0
  for address, line in listing:gmatch("\n +(%x+):%s+([^\n]+)") do
    lines[#lines + 1] = line:gsub("0x%x+ <.*", ".")
    line_at[address] = #lines
    if line:find("<") then
      local first = line_at[line:match("0x(%x+) <")]
      if first and first > last_branch then loops[#loops + 1] = { unpack(lines, first) } end
      last_branch = #lines
    end
  end
  return loops
end

local function matching(lines, pattern)
  local found = {}
  for _, line in ipairs(lines) do
    if line:find(pattern) then found[#found + 1] = line end
  end
  return found
end

-- A figure from llvm-mca's summary, or nil if the processor lacks one of the instructions.
local function modelled(figure, lines, processor)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write(table.concat(lines, "\n"), "\n")
  file:close()
  local command = "llvm-mca-%s -mtriple=aarch64 -mcpu=%s -iterations=%d %s 2>&1"
  local report = output_of(command, version, processor, ITERATIONS, path)
  os.remove(path)
  if report:find("instruction requires") then return nil end
  return tonumber((assert(report:match(figure .. ":%s+([%d.]+)"), report)))
end

local function cell(loop, multiplying, products, processor)
  local cycles = modelled("Total Cycles", loop, processor)
  if not cycles then return "" end
  local work, fewest = #multiplying * products, modelled("RThroughput", multiplying, processor)
  return ("%.1f of %.0f"):format(work * ITERATIONS / cycles, work / fewest)
end

print("| Loop | Instruction | " .. table.concat(PROCESSORS, " | ") .. " |")
print(("|---"):rep(2 + #PROCESSORS) .. "|")
for _, wanted in ipairs(LOOPS) do
  local title, object, name, instruction, products = unpack(wanted)
  local best, multiplying = {}, {}
  for _, loop in ipairs(innermost_loops(object, name)) do
    local found = matching(loop, "^" .. instruction)
    if #found > #multiplying then
      best, multiplying = loop, found
    end
  end
  assert(#multiplying > 0, ("%s has no loop of %s"):format(name, instruction))
  assert(object ~= "gemm" or #matching(best, "q%d+, %[sp") == 0, name .. " spills its sums")
  local cells = { title, "`" .. instruction .. "`" }
  for _, processor in ipairs(PROCESSORS) do
    cells[#cells + 1] = cell(best, multiplying, products, processor)
  end
  print("| " .. table.concat(cells, " | ") .. " |")
end
