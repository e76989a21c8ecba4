import filecmp
import json
import random
import re
from pathlib import Path

import numpy as np
import torch
from support import Case, published
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPTS = [
    "The capital of France is",
    "Zoë's café sold 1,234 crêpes in 2019; they'll say it ISN'T true",
    "naïve  Ångström\n\n\tl’été ½ 日本語 🙂",
]
PRELUDE = 'package.path = "examples/gpt2/?.lua;" .. package.path\n'


class GPT2(Case):
    @classmethod
    def setUpClass(cls):
        cls.source = published("GPT2", "openai-community/gpt2", "vocab.json", "merges.txt")
        cls.model = GPT2LMHeadModel.from_pretrained(cls.source).eval()
        cls.tokenizer = AutoTokenizer.from_pretrained(cls.source)

    def test_tokenizer(self):
        pieces = [
            *" \t\n\r'.,-_0123aZsdé߷ß½Ⅷ٣中́\xa0\u3000\x1c\x85🙂",
            "'ll",
            "the",
            "<|endoftext|>",
        ]
        draw = random.Random(1)
        texts = PROMPTS + ["".join(draw.choices(pieces, k=draw.randrange(30))) for _ in range(2000)]
        noise = [[draw.randrange(94, 256) for _ in range(3)] for _ in range(2000)]
        (self.folder / "cases.json").write_text(json.dumps([texts, noise]))
        script = """
          local tokenizer = require("tokenizer").load(arg[1])
          local texts, noise = unpack(lg.data.read_json(arg[2]))
          for _, text in ipairs(texts) do
            local ids = tokenizer:encode(text)
            assert(tokenizer:decode(ids) == text)
            print(table.concat(ids, " "))
          end
          for _, ids in ipairs(noise) do
            print(tokenizer:decode({ ids[1] + 1, ids[2] + 1, ids[3] + 1 }):byte(1, -1))
          end"""
        lines = self.evaluate(PRELUDE + script, self.source, self.folder / "cases.json")
        found = [[int(word) for word in line.split()] for line in lines.splitlines()]
        expected = [[i + 1 for i in self.tokenizer.encode(text)] for text in texts]
        expected += [list(self.tokenizer.decode(ids).encode()) for ids in noise]
        for case, ours, theirs in zip(texts + noise, found, expected, strict=True):
            self.assertEqual(ours, theirs, case)

    def test_logits(self):
        script = """
          local model, tokenizer = require("model").load(arg[1]), require("tokenizer").load(arg[1])
          local ids = lg.tensor({ tokenizer:encode(arg[2]) }, { dtype = "int64" })
          lg.save(arg[3], lg.no_grad(model, ids))"""
        for prompt in PROMPTS:
            self.evaluate(PRELUDE + script, self.source, prompt, self.folder / "logits.npy")
            with torch.no_grad():
                expected = self.model(**self.tokenizer(prompt, return_tensors="pt")).logits
            self.assert_within(np.load(self.folder / "logits.npy"), expected.numpy(), 1e-3)

    def assert_greedy(self, folder, model, prompt):
        flags = ["--model", folder, "--prompt", prompt, "--tokens", 30, "--temperature", 0]
        inputs = self.tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=30, do_sample=False, pad_token_id=0)
        expected = self.tokenizer.decode(ids[0], skip_special_tokens=True)
        self.assertEqual(self.run_lua("examples/gpt2/generate.lua", *flags), expected + "\n")

    def test_greedy_text(self):
        for prompt in PROMPTS:
            self.assert_greedy(self.source, self.model, prompt)

    def test_finetuning(self):
        text = self.folder / "text"
        text.write_text(Path("LICENSE").read_text()[:400])

        def train(out, steps):
            flags = ["--model", self.source, "--text", text, "--out", self.folder / out]
            flags += ["--steps", steps, "--length", 16, "--lr", 1e-4]
            printed = self.run_lua("examples/gpt2/finetune.lua", *flags)
            return [float(loss) for loss in re.findall(r"loss (\S+)", printed)]

        losses = train("straight", 9)
        self.assertEqual(train("resumed", 4) + train("resumed", 9), losses)
        pair = [self.folder / out / "checkpoint.safetensors" for out in ["straight", "resumed"]]
        self.assertTrue(filecmp.cmp(*pair, shallow=False))

        tuned = GPT2LMHeadModel.from_pretrained(self.folder / "straight").eval()
        ids = self.tokenizer(text.read_text(), return_tensors="pt").input_ids
        before, after = (model(ids, labels=ids).loss.item() for model in [self.model, tuned])
        print(f"[loss {before:.2f} to {after:.2f}]", end=" ", flush=True)
        self.assertLess(after, 0.8 * before)
        self.assert_greedy(self.folder / "straight", tuned, "Permission is")
