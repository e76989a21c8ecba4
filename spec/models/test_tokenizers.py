"""lg.tokenizer against `tokenizers`, on published files and on ones built to use every part."""

import json
import random
from pathlib import Path

from huggingface_hub import hf_hub_download
from support import Case
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

PUBLISHED = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/flan-t5-small",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "openai/whisper-tiny",
    "google-bert/bert-base-multilingual-cased",
    "facebook/bart-large-cnn",
]
PROSE = "".join(path.read_text() for path in sorted(Path("docs").glob("*.md")))
PIECES = [
    *"    \t\n\r'.,-_$^#%!?0123aZsdéÅİıΣςßẞǅ߷½Ⅷ²٣ﬁ㎏中文語あｶﾞ한ㄱ▁Ġ’…。😀🙂❤",
    *"\0\x1c\x7f\x85\xa0\xad\u0301\u0323\u1112\u1161\u11ab\u180e\u200b\u200d\u2028\u3000",
    *"\ufe0f\ufeff\ufffd\ue000\U00020000\U0001f3fd",
    *["\r\n", "'ll", "'S", "n't", "the", " the", "The ", "##", "1234567", "a" * 101, "<0x41>"],
    *["👨\u200d👩\u200d👧", "🇳🇴", "नमस्ते", "สวัสดี", "مَرْحَبًا", "Привет", "Tiếng Việt", "ΟΔΟΣ"],
]
LLAMA3_WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

RUN = """
  local tokenizer, cases = lg.tokenizer.load(arg[1]), lg.data.read_json(arg[2])
  local function show(list) print(table.concat(list, " ")) end
  local function show_text(text) print((text:gsub(".", function(c) return c:byte() .. " " end))) end
  for _, text in ipairs(cases.texts) do
    show(tokenizer:encode(text))
    show(tokenizer:encode(text, { add_special_tokens = false, split_special_tokens = true }))
  end
  for i, ids in ipairs(cases.ids) do
    show_text(tokenizer:decode(ids, { skip_special_tokens = i % 2 == 0 }))
  end
  for _, batch in ipairs(cases.batches) do
    for _, x in ipairs({ tokenizer:encode_batch(batch.texts, batch.options) }) do
      show(x:to("int64"):flatten():totable())
    end
  end"""


def hard_texts(tokenizer, draw, count):
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    added = draw.sample(added, min(len(added), 8))
    pieces = PIECES + added + [f" {token} " for token in added] + [t.upper() for t in added]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(25))) for _ in range(count)]
    return texts + draw.sample(PROSE.split("\n\n"), count // 20)


def from_one(ids):
    return [i + 1 for i in ids]


def trained(model, trainer, pre_tokenizer=None, **parts):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.Metaspace()
    tokenizer.normalizer = parts.get("normalizer")
    tokenizer.train_from_iterator([*PROSE[:30000].splitlines(), *PIECES[::2]], trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def with_bytes(tokenizer):
    """Moves the byte tokens from the added ones to the model, as SentencePiece has them."""
    fields = json.loads(tokenizer.to_str())
    fields["added_tokens"] = [t for t in fields["added_tokens"] if t["content"] not in BYTES]
    fields["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(fields))


def built():
    n, p, d = normalizers, pre_tokenizers, decoders
    common = {"vocab_size": 900, "show_progress": False}
    special = ["<unk>", "<s>", "</s>"]

    def bpe(pre_tokenizer, extra=(), options=None, **parts):
        options = options or {}
        affixes = {k: v for k, v in options.items() if k.endswith("fix")}
        trainer = trainers.BpeTrainer(special_tokens=[*special, *extra], **affixes, **common)
        return trained(models.BPE(unk_token="<unk>", **options), trainer, pre_tokenizer, **parts)

    llama = {
        "options": {"fuse_unk": True},
        "decoder": d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1)]),
        "post_processor": processors.TemplateProcessing(
            single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
        ),
    }
    marks = n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")])
    yield "Llama 2", with_bytes(bpe(None, BYTES, normalizer=marks, **llama))
    first = p.Metaspace(prepend_scheme="first", split=False)
    yield "Mistral", with_bytes(bpe(first, BYTES, **llama))
    yield "stripped", with_bytes(bpe(first, BYTES[:200], normalizer=n.Strip(), **llama))
    cut = p.Sequence([p.Split(Regex(LLAMA3_WORD), "isolated"), p.ByteLevel(False, use_regex=False)])
    wrap = processors.Sequence([processors.ByteLevel(), llama["post_processor"]])
    parts = {"normalizer": n.NFC(), "decoder": d.ByteLevel(), "post_processor": wrap}
    yield "Llama 3", bpe(cut, options={"ignore_merges": True}, **parts)
    parts = {"normalizer": n.Sequence([n.NFKC(), n.Lowercase()]), "decoder": d.BPEDecoder()}
    yield "suffixes", bpe(p.Whitespace(), options={"end_of_word_suffix": "</w>"}, **parts)
    parts = {"normalizer": n.Sequence([n.Nmt(), n.NFKD(), n.StripAccents()]), "decoder": d.CTC()}
    parts["post_processor"] = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    yield "prefixes", bpe(p.Digits(), options={"continuing_subword_prefix": "##"}, **parts)
    yield "Bloom", bpe(p.Split(Regex(" ?[^(\\s|[.,!?…。])]+"), "isolated"))
    yield "prefix space", bpe(p.ByteLevel(), decoder=d.ByteLevel())
    yield "fixed", bpe(p.Sequence([p.CharDelimiterSplit("."), p.FixedLength(3)]))
    yield "empty matches", bpe(None, normalizer=n.Replace(Regex("a*|^"), "-"))
    for behavior in [
        "removed",
        "isolated",
        "merged_with_previous",
        "merged_with_next",
        "contiguous",
    ]:
        for cut in [p.Punctuation(behavior), p.Split(Regex(r"\s|\d*"), behavior, invert=True)]:
            yield behavior, bpe(p.Sequence([cut, p.Metaspace()]), decoder=d.Metaspace())

    trainer = trainers.UnigramTrainer(special_tokens=special + BYTES, unk_token="<unk>", **common)
    yield "Unigram", with_bytes(trained(models.Unigram(), trainer, p.Metaspace()))
    trainer = trainers.WordLevelTrainer(special_tokens=special, **common)
    words = trained(models.WordLevel(unk_token="<unk>"), trainer, p.Whitespace())
    words.normalizer = n.Sequence([n.NFD(), n.Lowercase()])
    words.add_tokens(
        [
            AddedToken("The", single_word=True),
            AddedToken("é", normalized=True, lstrip=True),
            AddedToken("[x]", normalized=False, rstrip=True),
            AddedToken("[x]y", normalized=False, lstrip=True, rstrip=True),
            AddedToken("  ", normalized=False),
        ]
    )
    yield "added tokens", words


class Tokenizers(Case):
    def assert_agrees(self, path, count):
        theirs, draw = Tokenizer.from_file(str(path)), random.Random(1)
        theirs.no_padding()
        theirs.no_truncation()
        texts, expected, ids, batches = hard_texts(theirs, draw, count), [], [], []
        texts += [texts[i : i + 2] for i in range(20)]
        for text in texts:
            inputs = [text] if isinstance(text, str) else text
            ids.append(theirs.encode(*inputs).ids)
            theirs.encode_special_tokens = True
            plain = theirs.encode(*inputs, add_special_tokens=False).ids
            theirs.encode_special_tokens = False
            expected += [(text, from_one(ids[-1])), (text, from_one(plain))]
        ids += [draw.choices(range(min(600, theirs.get_vocab_size())), k=5) for _ in range(count)]
        for i, row in enumerate(ids):
            expected.append((row, list(theirs.decode(row, i % 2 == 1).encode())))
        for i in range(20):
            sides, length = draw.choices(["left", "right"], k=2), draw.randrange(8, 30)
            rows = draw.sample(texts[-20:] if i % 2 else texts[:-20], 4)
            options = {"max_length": length, "pad_to_multiple_of": 4, "pad_id": 3}
            options |= {"truncation_side": sides[0], "padding_side": sides[1]}
            batches.append({"texts": rows, "options": options})
            theirs.enable_truncation(length, direction=sides[0])
            theirs.enable_padding(direction=sides[1], pad_id=2, pad_to_multiple_of=4)
            found = theirs.encode_batch([tuple(row) if i % 2 else row for row in rows])
            for field, shift in [("ids", 1), ("attention_mask", 0), ("type_ids", 1)]:
                flat = [value + shift for row in found for value in getattr(row, field)]
                expected.append(((field, batches[-1]), flat))

        cases = {"texts": texts, "ids": [from_one(row) for row in ids], "batches": batches}
        (self.folder / "cases.json").write_text(json.dumps(cases))
        lines = self.evaluate(RUN, path, self.folder / "cases.json").splitlines()
        for line, (case, right) in zip(lines, expected, strict=True):
            self.assertEqual([int(word) for word in line.split()], right, ascii(case))

    def test_published(self):
        for name in PUBLISHED:
            with self.subTest(name):
                self.assert_agrees(hf_hub_download(name, "tokenizer.json"), 1000)

    def test_built(self):
        for name, tokenizer in built():
            with self.subTest(name):
                tokenizer.save(str(self.folder / "tokenizer.json"))
                self.assert_agrees(self.folder / "tokenizer.json", 300)
