-- Tables as spreadsheets save them. C splits the rows and reads the numbers.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local find_layout = require("luagrad.data.csv.layout")
local read_columns = require("luagrad.data.csv.columns")
local text = require("luagrad.io.text")

---@class luagrad.data
local data = {}

local REMEDY = 'pass its encoding, such as encoding = "WINDOWS-1252"'
local FORMAT = { name = "a CSV file", max_mib = 1024, remedy = REMEDY }

---@class luagrad.CsvOptions
---@field header? boolean Whether the first row holds names. With false, they are 1, 2, ...
---@field skip? integer|integer[] How many lines to leave out at the top, or a list of lines
---@field skip_blank_lines? boolean With false, a blank line in a lone column is a missing value
---@field separator? string
---@field decimal? "."|","
---@field text? (string|integer)[] Columns to read as text, whatever they hold
---@field missing? string[] Cells that are NaN in a column of numbers, besides blanks, NA and null
---@field encoding? string UTF-8 unless given, or UTF-16 after its byte-order mark

local OPTIONS = {
  header = check.boolean,
  skip = function(value, name)
    if type(value) == "table" then return check.list(value, name, check.whole) end
    check.whole(value, name, 0)
  end,
  skip_blank_lines = check.boolean,
  separator = function(value, name)
    if not check.string(value, name):find('^[^"\r\n\128-\255]$') then
      check.refuse(value, name, "one ASCII character")
    end
  end,
  decimal = { ".", "," },
  text = check.list,
  missing = function(value, name) check.list(value, name, check.string) end,
  encoding = check.string,
}

--- Reads a table as spreadsheets save it. It gives the columns by name, and then the names in
--- order. A column of numbers is a float64 tensor with NaN for blanks; any other is a list of
--- strings. The separator, the decimal mark and a title are found from the file; where it is
--- ambiguous, the error names the line and the option to pass.
--- ```lua
--- local path = os.tmpname()
--- local file = assert(io.open(path, "w"))
--- file:write("city;rain\nOslo;7,5\nLima;0,1\n"); file:close()
--- local columns, names = lg.data.read_csv(path)
--- print(names[2], columns.rain, columns.city[1]); os.remove(path)
--- ```
---@param path string
---@param options? luagrad.CsvOptions
---@return table<string|integer, any> columns
---@return (string|integer)[] names
function data.read_csv(path, options)
  local checked = check.options(options, OPTIONS)
  return Source.with_file(
    path,
    function(source)
      return read_columns(find_layout(source, text.read(source, FORMAT, checked.encoding), checked))
    end
  )
end

return define.submodule(data)
