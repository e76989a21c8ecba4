-- What standard input and output can do.
local C = require("luagrad.internal.native")
local system = require("luagrad.internal.system")

-- The errno of a read that Ctrl-C ended.
local terminal = { INTERRUPTED = 4 }

local STYLES = { bold = 1, faint = 2, red = 31, green = 32, yellow = 33, blue = 34, cyan = 36 }

---@param file any
---@return boolean
function terminal.is_open_on(file)
  return io.type(file) == "file" and C.lg_is_terminal(system.stream_of(file))
end

---@param file? file* Standard output unless given
---@return boolean
function terminal.has_color(file)
  return (os.getenv("NO_COLOR") or "") == ""
    and os.getenv("TERM") ~= "dumb"
    and terminal.is_open_on(file or io.stdout)
end

--- `text` in a style, where there is colour.
---@param style string A name, or the parameters of an SGR sequence
---@param text string
---@param file? file*
---@return string
function terminal.paint(style, text, file)
  if not terminal.has_color(file) then return text end
  return ("\27[%sm%s\27[0m"):format(STYLES[style] or style, text)
end

---@return integer
function terminal.columns()
  local columns = C.lg_terminal_columns()
  return columns > 0 and columns or 80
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
