-- Writes the API reference, as Markdown pages, into the folder that it is given.
local catalogue = require("luagrad.repl.catalogue")

local folder = assert(arg[1], "usage: reference.lua FOLDER")

-- The functions of `lg` go to the first page that has a pattern for their file.
local PAGES = {
  { "tensors", "Making, reading and writing tensors", { "^ops/make", "^ops/read", "^ops/write" } },
  {
    "elementwise",
    "Elementwise functions",
    { "elementwise$", "^ops/activations", "^ops/expressions", "^ops/arithmetic" },
  },
  {
    "shapes",
    "Shapes and positions",
    {
      "^ops/views",
      "^ops/arrange",
      "^ops/join",
      "^ops/triangles",
      "^ops/positions",
      "^ops/updates",
    },
  },
  {
    "reductions",
    "Reductions, scans, sorting and products",
    { "^ops/reduce", "^ops/statistics", "^ops/sorting", "^ops/products", "^ops/einsum" },
  },
  {
    "samples",
    "Distances, series and summaries",
    { "^ops/distances", "^ops/series", "^ops/samples", "^ops/unique" },
  },
  { "machine", "Threads, devices and memory", { "^ops/machine", "^ops/sharing", "^internal/api" } },
  { "networks", "Ops for networks, and losses", { "^ops/" } },
  { "transforms", "Derivatives, graphs and modes", { "^transforms/" } },
  { "tools", "Files, training helpers and inspection", { "" } },
}

---@class reference.Page
---@field file string
---@field title string
---@field topics help.Topic[]

---@type reference.Page[], table<string, reference.Page>
local pages, page_by_topic = {}, {}
for i, page in ipairs(PAGES) do
  pages[i] = { file = page[1], title = page[2], topics = {} }
end

--- A module has a page of its own, and a class shares that of the first function to return it.
---@param topic help.Topic
---@param previous reference.Page
---@return reference.Page
local function page_for(topic, previous)
  if topic.name == "Tensor" then return pages[1] end
  if topic.name:find("^%u%w*$") then return previous end
  if topic.owner ~= "lg" then return page_by_topic[topic.owner] end
  if topic.members[1] then
    pages[#pages + 1] = { file = topic.name:sub(4), title = topic.name, topics = {} }
    return pages[#pages]
  end
  for i, page in ipairs(PAGES) do
    for _, pattern in ipairs(page[3]) do
      if topic.file:gsub("/lazy/", "/"):find(pattern) then return pages[i] end
    end
  end
  error("the last page takes every file")
end

---@param topic help.Topic
---@return string
local function section(topic)
  local lines = { "## " .. topic.name, "" }
  local function add(format, ...) lines[#lines + 1] = format:format(...) end
  if topic.usage ~= topic.name then
    local returns = topic.returns and (" gives `%s`"):format(topic.returns) or ""
    add("`%s`%s.%s\n", topic.usage, returns, topic.is_method and " Also a method." or "")
  end
  if topic.text ~= "" then add("%s\n", topic.text) end
  for i, row in ipairs(topic.rows) do
    local indent, text =
      row.name:find("^%.%a") and "  " or "", row.text ~= "" and " " .. row.text or ""
    local name = row.name:gsub("^%.%f[%a]", "")
    add("%s- `%s: %s`%s%s", indent, name, row.type, text, i == #topic.rows and "\n" or "")
  end
  if topic.example then add("```lua\n%s\n```\n", topic.example) end
  return table.concat(lines, "\n")
end

---@param name string
---@param parts string[]
local function write(name, parts)
  local file = assert(io.open(("%s/%s.md"):format(folder, name), "w"))
  assert(file:write("<!-- Made from the annotations by `make reference`. -->\n"))
  assert(file:write(table.concat(parts, "\n")))
  assert(file:close())
end

local latest = pages[1]
for i = 2, #catalogue.topics do
  local topic = catalogue.topics[i]
  latest = page_for(topic, latest)
  page_by_topic[topic.name] = latest
  table.insert(latest.topics, topic)
end

local contents = {
  "# Reference\n",
  "Examples run with `lg` and `nn` loaded, as in the REPL. A `?` marks what may be left out.\n",
}
--- Functions by name, and then each class with its members as they were defined.
---@param topics help.Topic[]
local function sort(topics)
  local keys = {}
  for i, topic in ipairs(topics) do
    local class = topic.name:match("^%u%w*")
    keys[topic] = class and ("~%s %04d"):format(class, i) or topic.name:lower()
  end
  table.sort(topics, function(a, b) return keys[a] < keys[b] end)
end

for _, page in ipairs(pages) do
  local sections, links = { "# " .. page.title .. "\n" }, {}
  sort(page.topics)
  for _, topic in ipairs(page.topics) do
    local is_introduction = topic.name == page.title
    sections[#sections + 1] = is_introduction and section(topic):gsub("^.-\n\n", "")
      or section(topic)
    if not is_introduction and not topic.name:find("^%u%w*[.:]") then
      local name = topic.name:gsub("^" .. page.title .. "%.", ""):gsub("^lg%.", "")
      links[#links + 1] = ("[%s](%s.md#%s)"):format(
        name,
        page.file,
        topic.name:lower():gsub("[.:]", "")
      )
    end
  end
  write(page.file, sections)
  contents[#contents + 1] = ("## %s\n\n%s\n"):format(page.title, table.concat(links, "\n"))
end
write("README", contents)
