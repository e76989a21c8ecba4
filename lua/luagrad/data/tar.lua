-- Finds where the files of a tar archive lie: POSIX's ustar and pax formats, and GNU's.
local pairs = require("luagrad.internal.pairs")

local tar = {}

local BLOCK = 512
local END_BLOCK = ("\0"):rep(BLOCK)
local MAX_NOTE_BYTES = 2 ^ 20
local FILES = { ["0"] = true, ["\0"] = true, ["7"] = true }
-- Entries that hold a note about the next one. GNU's two hold a single field.
local NOTES = { x = true, L = "path", K = "linkpath" }
local DECOMPRESSORS = {
  ["^\31\139"] = "gunzip",
  ["^BZh%d"] = "bunzip2",
  ["^\2537zXZ"] = "unxz",
  ["^%(\181/\253"] = "unzstd",
}

---@alias luagrad.TarMember { path: string, offset: integer, size: integer, problem?: string }

---@param header string
---@param offset integer
---@param length integer
---@return string
local function text_at(header, offset, length)
  return header:sub(offset + 1, offset + length):match("^%Z*")
end

--- Octal text, or after a set first bit, big-endian bytes.
---@param field string
---@return integer?
local function number_of(field)
  if field:byte() ~= 128 then return tonumber(field:match("^ *([0-7]+)[ %z]*$") or "", 8) end
  local value = 0
  for i = 2, #field do
    value = value * 256 + field:byte(i)
  end
  return value
end

---@param header string
---@return boolean
local function has_checksum(header)
  local sum = 0
  for i = 1, BLOCK do
    sum = sum + (i > 148 and i <= 156 and 32 or header:byte(i))
  end
  return sum == number_of(header:sub(149, 156))
end

--- Adds a pax header's records, each "LENGTH name=value\n", to `noted`.
---@param source luagrad.Source
---@param records string
---@param noted table<string, string>
local function parse_records(source, records, noted)
  local at = 1
  while at <= #records do
    local length, name, from = records:match("^(%d+) ([^=]+)=()", at)
    local after = at + (tonumber(length) or 0)
    if not length or after <= from or after > #records + 1 then
      source:fail("it is damaged, in a pax header before byte %.0f", source.position)
    end
    noted[name], at = records:sub(from, after - 2), after
  end
end

---@param header string
---@param noted table<string, string>
---@return string
local function path_of(header, noted)
  local prefix = header:sub(258, 263) == "ustar\0" and text_at(header, 345, 155) or ""
  return noted["GNU.sparse.name"]
    or noted.path
    or (prefix ~= "" and prefix .. "/" or "") .. text_at(header, 0, 100)
end

---@param source luagrad.Source
---@param start string
---@return any never
local function refuse(source, start)
  for pattern, program in pairs(DECOMPRESSORS) do
    if start:find(pattern) then
      source:fail("it is compressed, so it cannot be read in parts; %s it", program)
    end
  end
  return source:refuse("a tar archive", start)
end

--- The next header, or nothing at the file's end. Zeros end an archive, but `cat` may have put
--- another after it.
---@param source luagrad.Source
---@return string?
local function read_header(source)
  local at = source.position
  if at == 0 and source.size < BLOCK then refuse(source, source:at_most(32)) end
  local header = source:string(BLOCK, "the next header")
  if header == END_BLOCK and source:at_most(BLOCK):find("^%z*$") then
    repeat
      header = source:at_most(BLOCK)
    until header ~= END_BLOCK
    return #header == BLOCK and has_checksum(header) and header or nil
  end
  if has_checksum(header) then return header end
  if at > 0 then source:fail("it is damaged: the header at byte %.0f has a wrong checksum", at) end
  return refuse(source, header)
end

--- The files and links, in order. It reads only their headers.
---@param source luagrad.Source
---@return luagrad.TarMember[]
function tar.list(source)
  local members, by_path, noted = {}, {}, {}
  for header in read_header, source do
    local kind, path = header:sub(157, 157), path_of(header, noted)
    local stated = not NOTES[kind] and noted.size
    local size = stated and tonumber(stated:match("^%d+$") or "")
      or not stated and number_of(header:sub(125, 136))
      or source:fail("it is damaged: %q has no valid size", path)
    local member = { path = path, offset = source.position, size = size }
    source:need(math.ceil(size / BLOCK) * BLOCK, ("%q"):format(path))
    if NOTES[kind] then
      if size > MAX_NOTE_BYTES then source:fail("a header is over the limit of 1 MiB") end
      local note = source:string(size, "a header")
      if kind == "x" then
        parse_records(source, note, noted)
      else
        noted[NOTES[kind]] = note:match("^%Z*")
      end
    else
      local target = kind == "1" and by_path[noted.linkpath or text_at(header, 157, 100)]
      local is_sparse = kind == "S" or noted["GNU.sparse.major"] or noted["GNU.sparse.size"]
      if target then
        members[#members + 1] =
          { path = path, offset = target.offset, size = target.size, problem = target.problem }
      elseif FILES[kind] or is_sparse or kind == "1" or kind == "2" then
        member.problem = is_sparse and "a sparse file; archive it without --sparse"
          or not FILES[kind] and "a link; archive it with --dereference"
          or nil
        members[#members + 1], by_path[path] = member, member
      end
      noted = {}
    end
    source:seek(member.offset + math.ceil(size / BLOCK) * BLOCK)
  end
  return members
end

return tar
