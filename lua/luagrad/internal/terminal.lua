-- What standard input and output can do.
local ffi = require("ffi")

ffi.cdef([[
int luagrad_terminal_isatty(int) __asm__("isatty");
int luagrad_terminal_ioctl(int, unsigned long, ...) __asm__("ioctl");
]])
local WINDOW_SIZE = 0x5413

-- The streams' descriptors, and the errno of a read that Ctrl-C ended.
local terminal = { INPUT = 0, OUTPUT = 1, ERRORS = 2, INTERRUPTED = 4 }

local STYLES = { bold = 1, faint = 2, red = 31, green = 32, yellow = 33, blue = 34, cyan = 36 }

---@param descriptor integer
---@return boolean
function terminal.is_open_on(descriptor) return ffi.C.luagrad_terminal_isatty(descriptor) == 1 end

---@param descriptor? integer The output unless given
---@return boolean
function terminal.has_color(descriptor)
  return (os.getenv("NO_COLOR") or "") == ""
    and os.getenv("TERM") ~= "dumb"
    and terminal.is_open_on(descriptor or terminal.OUTPUT)
end

--- `text` in a style, where there is colour.
---@param style string A name, or the parameters of an SGR sequence
---@param text string
---@param descriptor? integer
---@return string
function terminal.paint(style, text, descriptor)
  if not terminal.has_color(descriptor) then return text end
  return ("\27[%sm%s\27[0m"):format(STYLES[style] or style, text)
end

---@return integer
function terminal.columns()
  local size = ffi.new("unsigned short[4]")
  ffi.C.luagrad_terminal_ioctl(terminal.OUTPUT, WINDOW_SIZE, size)
  return size[1] > 0 and size[1] or 80
end

--- The columns that UTF-8 text takes: two for East Asian characters and emoji, one for any other.
---@param text string
---@return integer
function terminal.width(text)
  return #text:gsub("\27%[[%d;]*m", ""):gsub("[\227-\237\240]", "  "):gsub("[\128-\191]", "")
end

--- Rows of cells as lines. `alignment` has "<" or ">" for each column.
---@param rows string[][]
---@param alignment string
---@return string[]
function terminal.align(rows, alignment)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      widths[i] = math.max(widths[i] or 0, terminal.width(cell))
    end
  end
  for r, row in ipairs(rows) do
    local cells = {}
    for i, cell in ipairs(row) do
      local padding = (" "):rep(widths[i] - terminal.width(cell))
      cells[i] = alignment:sub(i, i) == ">" and padding .. cell or cell .. padding
    end
    lines[r] = table.concat(cells, "  "):gsub(" +$", "")
  end
  return lines
end

return terminal
