-- Post-processors, which put special tokens around one text or a pair. All become templates.

--- A part of a template: fixed `ids`, or the first or second `text`.
---@alias luagrad.tokenizer.Part { ids?: integer[], text?: integer, type_id: integer }
--- Its parts, and the number of ids that it adds.
---@alias luagrad.tokenizer.Template { [integer]: luagrad.tokenizer.Part, added?: integer }
--- The template for one text, and the one for two.
---@alias luagrad.tokenizer.Templates luagrad.tokenizer.Template[]

---@type luagrad.tokenizer.Templates
local PLAIN = {
  { { text = 1, type_id = 1 } },
  { { text = 1, type_id = 1 }, { text = 2, type_id = 2 } },
}

--- From a field such as `"cls": ["[CLS]", 101]`.
---@param config luagrad.tokenizer.Config
---@param key string
---@param type_id integer
---@return luagrad.tokenizer.Part
local function special(config, key, type_id)
  local id = config:check(config:get(key, "a list")[2], key .. "'s id", "a whole number")
  return { ids = { id + 1 }, type_id = type_id }
end

---@param config luagrad.tokenizer.Config
---@param key "single"|"pair"
---@return luagrad.tokenizer.Part[]
local function read_template(config, key)
  local parts = {}
  for i, entry in ipairs(config:children(key)) do
    local piece = entry:child(entry.fields.Sequence and "Sequence" or "SpecialToken")
    parts[i] = { type_id = piece:get("type_id", "a whole number") + 1 }
    if entry.fields.Sequence then
      parts[i].text = piece:choose("id", { A = 1, B = key == "pair" and 2 or nil })
    else
      local token = config:child("special_tokens"):child(piece:get("id", "a string"))
      parts[i].ids = {}
      for j, id in ipairs(token:get("ids", "a list")) do
        parts[i].ids[j] = token:check(id, "ids", "a whole number") + 1
      end
    end
  end
  return parts
end

---@type table<string, fun(config: luagrad.tokenizer.Config): luagrad.tokenizer.Templates>
local BUILDERS = {}

-- It only trims offsets.
function BUILDERS.ByteLevel() return PLAIN end

function BUILDERS.TemplateProcessing(config)
  return { read_template(config, "single"), read_template(config, "pair") }
end

function BUILDERS.BertProcessing(config)
  local cls, sep, a, b = special(config, "cls", 1), special(config, "sep", 1), unpack(PLAIN[2])
  return { { cls, a, sep }, { cls, a, sep, b, special(config, "sep", 2) } }
end

function BUILDERS.RobertaProcessing(config)
  local cls, sep, a = special(config, "cls", 1), special(config, "sep", 1), PLAIN[1][1]
  return { { cls, a, sep }, { cls, a, sep, sep, { text = 2, type_id = 1 }, sep } }
end

---@param config luagrad.tokenizer.Config The whole file
---@return luagrad.tokenizer.Templates
return function(config)
  local chosen = PLAIN
  for _, step in ipairs(config:stage("post_processor", "processors")) do
    local templates = step:choose("type", BUILDERS)(step)
    if templates ~= PLAIN then
      if chosen ~= PLAIN then step:fail("type", "is a second template, and luagrad takes one") end
      chosen = templates
    end
  end
  for _, template in ipairs(chosen) do
    template.added = 0
    for _, part in ipairs(template) do
      template.added = template.added + #(part.ids or {})
    end
  end
  return chosen
end
