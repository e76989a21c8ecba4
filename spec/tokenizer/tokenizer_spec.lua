local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

-- Each is built like a published one. T5's map turns "ﬁ" into "fi", and composes "é".
local samples = {}
for _, name in ipairs({ "gpt2", "bert", "t5", "llama" }) do
  samples[name] = support.contents(("spec/tokenizer/files/%s.json"):format(name))
end

describe("lg.tokenizer", function()
  local folder = support.folder()
  teardown(folder.remove)
  local function load(text) return lg.tokenizer.load(folder.write("tokenizer.json", text)) end
  local gpt2, bert, t5, llama =
    load(samples.gpt2), load(samples.bert), load(samples.t5), load(samples.llama)

  --- The pieces that a step makes of a text, seen through a model with a token for each.
  local function pieces(parts, text, expected)
    local vocab, found = {}, {}
    for i, piece in ipairs(expected) do
      vocab[piece] = i
    end
    parts.model = { type = "WordLevel", vocab = vocab }
    local tokenizer = lg.tokenizer.new(parts)
    for i, id in ipairs(tokenizer:encode(text)) do
      found[i] = tokenizer:id_to_token(id)
    end
    assert.same(expected, found)
  end

  it("merges bytes within words, by rank and then from the left", function()
    local text = "ab's  abé<|end|>bab11aaa"
    assert.same({ 8, 10, 3, 9, 6, 7, 15, 2, 8, 11, 11, 14, 1 }, gpt2:encode(text))
    assert.equal(text, gpt2:decode(gpt2:encode(text)))
    assert.equal(50000, #gpt2:encode(("ab"):rep(50000)))
    assert.same({}, gpt2:encode(""))
  end)

  it("gives a word the same ids from each of its caches", function()
    for _, length in ipairs({ 1, 4, 5, 15, 16, 300 }) do
      local word = ("s"):rep(length)
      for _ = 1, 2 do
        assert.equal(word, gpt2:decode(gpt2:encode(word)))
      end
    end
  end)

  it("finds added tokens by their rules", function()
    assert.same({ 1, 16, 1 }, gpt2:encode("a \u{3000}<m>\n a"))
    assert.same({ 17, 3, 2, 13 }, gpt2:encode("bb bba"))
    assert.same({ 3, 1, 1, 1, 4 }, bert:encode("[MASK]", { split_special_tokens = true }))
    assert.same({ 17, 15, "<m>" }, { gpt2.size, gpt2:token_to_id("<|end|>"), gpt2:id_to_token(16) })
  end)

  it("takes WordPiece's longest tokens, or gives up on the word", function()
    local ids = bert:encode("CAFÉs\0!中Я [MASK] cafx cafesssss")
    assert.same({ 3, 7, 8, 10, 9, 11, 5, 1, 1, 4 }, ids)
    assert.equal("cafes! 中 я [MASK] [UNK] [UNK]", bert:decode(ids))
    assert.equal("cafes! 中 я [UNK] [UNK]", bert:decode(ids, { skip_special_tokens = true }))
    assert.equal("[CLS] ca", bert:decode(lg.tensor({ 3, 6 }), { skip_special_tokens = false }))
  end)

  it("takes Unigram's best path, after SentencePiece's map", function()
    assert.same({ 4, 8, 3, 1, 6, 2 }, t5:encode("ﬁe\u{301} xyi"))
    assert.equal("fié i", t5:decode(t5:encode("ﬁé i")))
    assert.same({ 3, 6, 4 }, t5:encode({ "f", "i" }))
  end)

  it("falls back on bytes, and then on one unknown token", function()
    assert.same({ 6, 2, 3, 6, 1, 5 }, llama:encode("ａe\u{301}  axy.a"))
    assert.equal("aé a\u{FFFD}", llama:decode({ 6, 2, 3, 6, 2 }))
  end)

  it("streams whole characters, with their spaces", function()
    local stream = llama:stream()
    local parts = { stream(6), stream(2), stream(3), stream(6), stream(2), stream() }
    assert.same({ "a", "", "é", " a", "", "\u{FFFD}" }, parts)
    assert.equal("\u{FFFD}\u{FFFD}a\u{FFFD}", gpt2:decode({ 7, 6, 1, 6 }))
  end)

  it("splits with each behavior", function()
    for behavior, expected in pairs({
      Removed = { "a", "b" },
      Isolated = { "a", "-", "-", "b" },
      Contiguous = { "a", "--", "b" },
      MergedWithPrevious = { "a-", "-", "b" },
      MergedWithNext = { "a", "-", "-b" },
    }) do
      pieces({ pre_tokenizer = { type = "Punctuation", behavior = behavior } }, "a--b", expected)
    end
    local first = { type = "Metaspace", replacement = "%", prepend_scheme = "first" }
    local added = { { content = "x" } }
    pieces({ pre_tokenizer = first, added_tokens = added }, "a bxc", { "%a", "%b", "x", "c" })
    local mixed = {
      { type = "Digits", individual_digits = false },
      { type = "FixedLength", length = 2 },
      first,
    }
    mixed = { type = "Sequence", pretokenizers = mixed }
    pieces({ pre_tokenizer = mixed }, "abc123", { "%ab", "c", "12", "3" })
    pieces({ pre_tokenizer = { type = "Whitespace" } }, "é_1²?! b", { "é_1", "²?!", "b" })
  end)

  it("normalizes", function()
    local function gives(normalizer, text, expected)
      pieces({ normalizer = normalizer }, text, { expected })
    end
    gives({ type = "NFC" }, "\u{1112}\u{1161}\u{11AB}ﬁ", "한ﬁ")
    gives({ type = "NFKC" }, "가\u{11A7}ﬁ", "가\u{11A7}fi")
    gives({ type = "NFKD" }, "é\u{FDFA}\0", "e\u{301}صلى الله عليه وسلم\0")
    gives({ type = "Lowercase" }, "İΣẞ", "i\u{307}σß")
    gives({ type = "Strip", strip_left = true, strip_right = true }, "\u{A0} a b\n\n", "a b")
    gives({ type = "Replace", pattern = { Regex = "a*" }, content = "%1" }, "éaab", "%1é%1b%1")
  end)

  it("pads and truncates a batch, and a single text only when asked", function()
    local long, place = ("ca "):rep(9), { device = helper.device }
    local ids, mask, types = bert:encode_batch({ "cafe", { long, "! 中 я" }, long }, place)
    assert.same({ "int64", "bool", helper.device }, { ids.dtype, mask.dtype, types.device })
    helper.holds(
      ids,
      { { 3, 7, 4, 2, 2, 2, 2 }, { 3, 6, 6, 4, 10, 9, 4 }, { 3, 6, 6, 6, 6, 6, 4 } }
    )
    assert.same(ids:ne(2):totable(), mask:totable())
    helper.holds(types[2], { 1, 1, 1, 1, 2, 2, 2 })
    assert.equal("cafe", bert:decode(ids[1]))
    assert.equal(11, #bert:encode(long))
    local left = { max_length = 2, pad_to_multiple_of = 3, padding_side = "left" }
    left.truncation_side = "left"
    helper.holds(gpt2:encode_batch({ "", "s'b" }, left), { { 15, 15, 15 }, { 15, 4, 2 } })
    local second = { max_length = 7, truncation = "only_second" }
    assert.same({ 3, 10, 10, 10, 4, 6, 4 }, bert:encode({ "!!!", long }, second))
    helper.raises(function() bert:encode({ long, "!" }, second) end, "cannot bring 9 and 1 tokens")
    helper.raises(function() bert:encode_batch({ long }, { pad_to = 4 }) end, "text 1 has 7 tokens")
    helper.raises(function() bert:encode("", { max_length = 1 }) end, "no room")
    assert.equal("{0, 0}", tostring(bert:encode_batch({}).shape))
  end)

  it("refuses text and ids that have no meaning", function()
    helper.raises(function() gpt2:encode("caf\233") end, "not UTF-8, at byte 4")
    helper.raises(function() gpt2:decode({ 0 }) end, "they run from 1 to 17")
    helper.raises(function() llama:encode(("\u{301}"):rep(3000)) end, "combining marks")
    helper.raises(function() pieces({}, "b", { "a" }) end, 'no token for "b"')
  end)

  it("reads a folder, and a file as an editor saves it", function()
    folder.write("tokenizer.json", "\239\187\191" .. samples.gpt2:gsub("\n", "\r\n"))
    assert.same({ 8 }, lg.tokenizer.load(folder.root):encode("ab"))
  end)

  it("names the file, and the part that is damaged or unknown", function()
    local function refuses(text, cause) folder.refuses("t.json", text, cause, lg.tokenizer.load) end
    refuses(samples.bert:sub(1, 300), "not valid JSON")
    refuses('{"a": 0}', "it has no model")
    refuses(samples.gpt2:gsub("Digits", "Runes"), 'pretokenizers.0.type is "Runes"')
    refuses(samples.gpt2:gsub("b a", "b s"), 'model.merges needs "bs"')
    refuses(samples.gpt2:gsub('"BPE"', '%0, "dropout": 0.1'), "random merges")
    refuses(samples.llama:gsub(" %+", "("), "normalizer.normalizers.2.pattern.Regex: end pattern")
    refuses(samples.t5:gsub('(charsmap": "....)[^"]*', "%1"), "charsmap is cut short")
    local loop = { type = "Sequence" }
    loop.normalizers = { loop }
    helper.raises(function() pieces({ normalizer = loop }, "a", { "a" }) end, "limit of 16 deep")
  end)
end)
