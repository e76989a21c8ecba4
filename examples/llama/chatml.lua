-- A conversation as ids, in the ChatML format that SmolLM2 was tuned on:
-- <|im_start|>ROLE, a line end, the message, <|im_end|>, and a line end.
local lg = require("luagrad")

---@class ChatML
---@field tokenizer luagrad.Tokenizer
---@field start_id integer
---@field end_id integer
---@field system? string The model's own system message
local ChatML = {}
ChatML.__index = ChatML

--- Reads a folder with tokenizer.json and tokenizer_config.json.
---@param folder string
---@return ChatML
function ChatML.load(folder)
  local tokenizer = lg.tokenizer.load(folder)
  local template = lg.data.read_json(folder .. "/tokenizer_config.json").chat_template
  assert(tostring(template):find("<|im_start|>"), folder .. " has no chat template in ChatML")
  return setmetatable({
    tokenizer = tokenizer,
    start_id = tokenizer:token_to_id("<|im_start|>"),
    end_id = tokenizer:token_to_id("<|im_end|>"),
    system = template:match("'<|im_start|>system\n([^']*)<|im_end|>"),
  }, ChatML)
end

--- A special token that a message spells out stays text, so it cannot end the turn.
---@param ids integer[]
---@param text string
function ChatML:add_text(ids, text)
  local plain = { add_special_tokens = false, split_special_tokens = true }
  for _, id in ipairs(self.tokenizer:encode(text, plain)) do
    ids[#ids + 1] = id
  end
end

--- Adds the start of a message, for the model to go on from.
---@param ids integer[]
---@param role string
---@param content? string
function ChatML:open(ids, role, content)
  ids[#ids + 1] = self.start_id
  self:add_text(ids, role .. "\n" .. (content or ""))
end

---@param ids integer[]
function ChatML:close(ids)
  ids[#ids + 1] = self.end_id
  self:add_text(ids, "\n")
end

--- Adds a whole message, if there is one.
---@param ids integer[]
---@param role string
---@param content? string
function ChatML:add(ids, role, content)
  if not content then return end
  self:open(ids, role, content)
  self:close(ids)
end

return ChatML
