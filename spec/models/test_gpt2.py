import filecmp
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
        cls.source = published("GPT2", "openai-community/gpt2", "tokenizer.json")
        cls.model = GPT2LMHeadModel.from_pretrained(cls.source).eval()
        cls.tokenizer = AutoTokenizer.from_pretrained(cls.source)

    def test_logits(self):
        script = """
          local model, tokenizer = require("model").load(arg[1]), lg.tokenizer.load(arg[1])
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
