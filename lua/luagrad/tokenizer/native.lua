-- One tokenizer's part in C: see src/tokenizer/tokenizer.h.
local C = require("luagrad.io.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local unicode = require("luagrad.tokenizer.unicode")

---@class luagrad.tokenizer.Native
---@field results any
---@field origin string The file's name
local Native = {}
Native.__index = Native

---@param origin string
---@return luagrad.tokenizer.Native
function Native.new(origin)
  local self = setmetatable({ origin = origin }, Native)
  local results = C.lg_tokenizer_new(unicode.functions())
  self:must(results ~= nil)
  self.results = ffi.gc(results, C.lg_tokenizer_free)
  return self
end

---@param succeeded boolean
function Native:must(succeeded)
  if not succeeded then fail("%s: %s", self.origin, ffi.string(C.lg_error_message())) end
end

--- The text that a call has left.
---@param succeeded boolean
---@return string
function Native:text(succeeded)
  self:must(succeeded)
  local text = self.results.text
  return text.count == 0 and "" or ffi.string(text.at, text.count)
end

---@param trie integer
---@param token string
---@param id integer
function Native:add_token(trie, token, id)
  self:must(C.lg_add_token(self.results, trie, token, #token, id))
end

--- A step that runs these cuts, and then `emit`, or the model if there is none.
---@param cuts table[] Fields for an lg_cut
---@param emit? luagrad.tokenizer.Step
---@return luagrad.tokenizer.Step
function Native:cutting(cuts, emit)
  local results, array = self.results, ffi.new("lg_cut[?]", #cuts)
  for i, cut in ipairs(cuts) do
    local mark = cut.mark or ""
    array[i - 1] = { cut.rule, { mark:byte(1, 4) }, #mark, cut.first or false, cut.others or false }
  end
  return function(text, is_first)
    local succeeded = C.lg_cut_text(results, array, #cuts, not emit, text, #text, is_first)
    if not emit then return self:must(succeeded) end
    -- The next step may use the same results.
    local pieces, ends = self:text(succeeded), { [0] = 0 }
    for i = 1, tonumber(results.ends.count) do
      ends[i] = results.ends.at[i - 1]
    end
    is_first = results.is_first
    for i = 1, #ends do
      emit(pieces:sub(ends[i - 1] + 1, ends[i]), is_first and i == 1)
    end
  end
end

return Native
