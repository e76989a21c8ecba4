-- lg.tokenizer: Hugging Face's tokenizer.json.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local hints = require("luagrad.internal.hints")
local json = require("luagrad.io.json")
local loader = require("luagrad.internal.loader")
local recipes = require("luagrad.internal.recipes")
local system = require("luagrad.internal.system")
local text = require("luagrad.io.text")

---@class luagrad
---@field tokenizer luagrad.tokenizer

--- From text to token ids and back, as published models do it.
---@class luagrad.tokenizer
local tokenizer = {}

local FORMAT = { name = "a tokenizer.json", max_mib = 64, remedy = "save it as UTF-8" }

--- The system's libraries load with the first tokenizer.
---@param origin string
---@param fields any
---@return luagrad.Tokenizer
local function build(origin, fields)
  return loader.require("luagrad.tokenizer.tokenizer")(origin, fields)
end

--- Reads Hugging Face's `tokenizer.json`, given the file or its folder. The model may be BPE,
--- WordPiece, Unigram or WordLevel. A part that luagrad lacks is an error that names it.
--- ```lua
--- local ok, tokenizer = pcall(lg.tokenizer.load, "gpt2/tokenizer.json")
--- print(ok and tokenizer:encode("Hello, world") or tokenizer)
--- ```
---@param path string
---@return luagrad.Tokenizer
function tokenizer.load(path)
  local inside = system.open(check.string(path, "the path") .. "/tokenizer.json", "rb")
  if inside and inside:close() then path = path .. "/tokenizer.json" end
  local function read(source)
    local fields = json.decode(source, text.read(source, FORMAT), "it")
    if type(fields) == "table" and fields.model then return fields end
    return source:fail("this is not a tokenizer.json: it has no model")
  end
  local made = build(path, (Source.with_file(path, read)))
  recipes[made] = { tokenizer.load, path }
  return made
end

--- A tokenizer from a table like the contents of a `tokenizer.json`, whose ids count from 0.
--- ```lua
--- local model = { type = "BPE", vocab = { a = 0, b = 1, ab = 2 }, merges = { "a b" } }
--- print(lg.tokenizer.new({ model = model }):encode("abba"))
--- ```
---@param contents table
---@return luagrad.Tokenizer
function tokenizer.new(contents)
  check.table(contents, "contents")
  local made = build("the tokenizer", contents)
  recipes[made] = { tokenizer.new, contents }
  return made
end

return setmetatable(define.submodule(tokenizer), { __index = hints.on_missing("tokenizer") })
