"""The example that fine-tunes an ONNX encoder and exports it, against ONNX Runtime."""

import csv
import itertools
import re
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import snapshot_download
from onnx import numpy_helper
from support import Case
from test_onnx_save import session
from tokenizers import Tokenizer

FRAMES = [
    "{}",
    "Tell me about {}.",
    "Last week, for over an hour, we talked of nothing but {} again",
]
TOPICS = {
    "food": "soup, fresh bread, ripe mangoes, a spicy curry, cheese, noodles, apple pie, rice",
    "sport": "tennis, a marathon, the cup final, rowing, a penalty kick, golf, boxing, skiing",
    "weather": "rain, a heat wave, thick fog, snow, thunder, the forecast, hail, a cold wind",
}


class TextClassifier(Case):
    @classmethod
    def setUpClass(cls):
        files = ["onnx/model.onnx", "tokenizer.json"]
        cls.source = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files)

    def test_readme(self):
        lines = re.search(
            r"```lua no-run\n(local encoder.*?)```", Path("README.md").read_text(), re.S
        )
        script = lines[1].replace("all-MiniLM-L6-v2", self.source)
        script = script.replace("classifier.onnx", str(self.folder / "out.onnx"))
        self.evaluate("local nn = lg.nn\n" + script)
        tokenizer = Tokenizer.from_file(f"{self.source}/tokenizer.json")
        tokenizer.no_padding()
        model = session(self.folder / "out.onnx")
        for label, text in enumerate(["A fine film.", "Dull, and far too long."]):
            ids = np.array([tokenizer.encode(text).ids])
            logits = model.run(None, {"input_1": ids, "input_2": np.ones_like(ids)})[0][0]
            self.assertGreater(logits[label], logits[1 - label] + 1)

    def test_fine_tune_and_export(self):
        source = self.source
        rows = [
            (frame.format(subject), label)
            for label, subjects in TOPICS.items()
            for frame, subject in itertools.product(FRAMES, subjects.split(", "))
        ]
        data, out, logits = (self.folder / name for name in ["data.csv", "out.onnx", "logits.npy"])
        with open(data, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        flags = ["--model", source, "--data", data, "--out", out, "--logits", logits]
        printed = self.run_lua("examples/text_classifier.lua", *flags)
        self.assertGreater(float(re.findall(r"([\d.]+)%", printed)[-1]), 90)

        tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")
        model, ours = session(out), np.load(logits)
        self.assertEqual(model.get_inputs()[1].shape, ["batch", "length"])
        for part, length in (slice(None), None), (slice(0, 1), None), (slice(20, 23), 300):
            tokenizer.enable_padding(length=length)
            encoded = tokenizer.encode_batch([text for text, _ in rows[part]])
            inputs = {
                "input_ids": np.array([each.ids for each in encoded]),
                "attention_mask": np.array([each.attention_mask for each in encoded]),
            }
            self.assert_within(ours[part], model.run(["logits"], inputs)[0], 1e-4)

        before = {x.name: x for x in onnx.load(f"{source}/onnx/model.onnx").graph.initializer}
        after = {x.name: x for x in onnx.load(out).graph.initializer}
        trained = {f"encoder.{name}" for name in before if "position_ids" not in name}
        self.assertEqual(set(after), {"head.weight", "head.bias", *trained})
        name = "embeddings.LayerNorm.weight"
        change = numpy_helper.to_array(after[f"encoder.{name}"]) - numpy_helper.to_array(
            before[name]
        )
        self.assertTrue(0 < np.abs(change).max() < 1e-2)
