"""The Llama examples against transformers and PEFT, on SmolLM2."""

import json
import re

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from support import Case, published
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTIONS = ["What is the capital of France?", "Translate “naïve café” into 日本語."]
PRELUDE = 'local Llama, lora = require "examples.llama.model", require "examples.llama.lora"\n'


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


class Chat(Case):
    @classmethod
    def setUpClass(cls):
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        cls.source = published("SMOLLM", name, "tokenizer.json", "tokenizer_config.json")
        cls.tokenizer = AutoTokenizer.from_pretrained(cls.source)

    def load(self):
        return AutoModelForCausalLM.from_pretrained(self.source, dtype=torch.float32).eval()

    def ids(self, messages, **options):
        return self.tokenizer.apply_chat_template(
            messages, return_tensors="pt", **options
        ).input_ids

    def reply(self, model, messages):
        ids = self.ids(messages, add_generation_prompt=True)
        ids = model.generate(input_ids=ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :]
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    def chat(self, lines, *flags):
        flags = ["--model", self.source, "--temperature", 0, "--tokens", 12, *flags]
        typed = "".join(line + "\n" for line in lines).encode()
        prompts = b"> " * (len(lines) + 1)
        return self.run_lua("examples/llama/chat.lua", *flags, script=typed, stderr=prompts)

    def test_conversation(self):
        model, messages, expected = self.load(), [], ""
        for question in QUESTIONS:
            messages.append(user(question))
            messages.append(assistant(self.reply(model, messages)))
            expected += messages[-1]["content"] + "\n"
        self.assertEqual(self.chat(QUESTIONS), expected)
        for bits in [8, 4]:
            self.assertIn("Paris", self.chat(QUESTIONS[:1], "--bits", bits))

    def test_weights_both_ways(self):
        model = self.load()
        folder = self.folder / "bin"
        model.config.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        script = """
          local model = Llama.load(arg[1])
          print(lg.memory().peak)
          lg.save(arg[2], model:state_dict())"""
        sizes = [weight.nbytes for weight in model.parameters()]
        for source in [folder, self.source]:
            peak = int(self.evaluate(PRELUDE + script, source, self.folder / "all.safetensors"))
            self.assertLessEqual(peak, sum(sizes) + max(sizes) + 2**20)
        state = load_file(self.folder / "all.safetensors")
        torch.testing.assert_close(state, dict(model.state_dict()), rtol=0, atol=0)
        model.load_state_dict(state, strict=True)

    def assert_same_logits(self, model, adapter):
        ids = self.ids([user(QUESTIONS[1])])
        np.save(self.folder / "ids.npy", ids.numpy() + 1)
        script = """
          local model = Llama.load(arg[1])
          lora.load(model, arg[2])
          lg.save(arg[3], lg.no_grad(model, lg.load(arg[3])))"""
        self.evaluate(PRELUDE + script, self.source, adapter, self.folder / "ids.npy")
        with torch.no_grad():
            self.assert_within(np.load(self.folder / "ids.npy"), model(ids).logits.numpy(), 1e-3)

    def test_adapter_from_peft(self):
        torch.manual_seed(0)
        options = {"r": 4, "lora_alpha": 1, "use_rslora": True, "init_lora_weights": False}
        config = LoraConfig(target_modules=["v_proj", "down_proj"], **options)
        model = get_peft_model(self.load(), config)
        model.save_pretrained(self.folder / "adapter")
        self.assert_same_logits(model, self.folder / "adapter")

    def test_adapter_for_peft(self):
        messages = [{"role": "system", "content": "Hi"}, user("Who are you?"), assistant("A moon.")]
        data, out = self.folder / "data.jsonl", self.folder / "adapter"
        data.write_text(json.dumps({"messages": messages}) + "\n")
        flags = ["--model", self.source, "--data", data, "--out", out, "--epochs", 8]
        printed = self.run_lua("examples/llama/finetune.lua", *flags)
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]

        model, ids = self.load(), self.ids(messages)
        labels = ids.clone()
        labels[0, : self.ids(messages[:2], add_generation_prompt=True).shape[1]] = -100
        labels[0, -1] = -100
        self.assertAlmostEqual(losses[0], model(ids, labels=labels).loss.item(), places=3)
        model = PeftModel.from_pretrained(model, out)
        self.assertEqual(self.reply(model, messages[:2]), "A moon.")
        self.assertEqual(
            self.chat(["Who are you?"], "--adapter", out, "--system", "Hi"), "A moon.\n"
        )
        self.assert_same_logits(model, out)
