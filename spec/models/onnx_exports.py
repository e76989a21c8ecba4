"""Published models as ONNX files, exported once into build/onnx by both of PyTorch's exporters."""

import os
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("ONNX_EXPORTS") or Path(__file__).parents[2] / "build" / "onnx")
# "pieces" is opset 14, which has no op for layer norm, GELU or attention.
STYLES = {"pieces": {"dynamo": False, "opset_version": 14}, "dynamo": {"dynamo": True}}
MODELS = {
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "gpt2": "openai-community/gpt2",
    "whisper": "openai/whisper-tiny",
}


def inputs_of(name, batch=1, length=128):
    random = np.random.default_rng(length)
    if name in ("resnet", "vit"):
        return {"pixel_values": random.normal(size=(batch, 3, 224, 224)).astype("f")}
    if name == "whisper":
        return {"input_features": random.uniform(-1, 1, (batch, 80, 3000)).astype("f")}
    ids, mask = random.integers(0, 30000, (batch, length)), np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    types = {"token_type_ids": np.zeros_like(ids)} if name == "minilm" else {}
    return {"input_ids": ids, "attention_mask": mask, **types}


def torch_model(name):
    import torch
    import transformers

    loaders = {"gpt2": transformers.AutoModelForCausalLM, "whisper": transformers.AutoModel}
    loader = loaders.get(name, transformers.AutoModelForImageClassification)
    model = loader.from_pretrained(MODELS[name])
    model.config.use_cache = False

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model.encoder if name == "whisper" else model

        def forward(self, x, mask=None):
            return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]

    return FirstOutput().eval()


def path_of(name, style):
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{style}.onnx")
    path = FOLDER / f"{name}-{style}.onnx"
    if not path.exists():
        import torch

        FOLDER.mkdir(parents=True, exist_ok=True)
        inputs = inputs_of(name, 2, 16)
        free = {0: "batch", 1: "length"} if name == "gpt2" else {0: "batch"}
        options = {"dynamic_axes": dict.fromkeys(inputs, free)}
        if style == "dynamo":
            options = {"dynamic_shapes": [free] * len(inputs), "verbose": False}
        examples = tuple(map(torch.from_numpy, inputs.values()))
        options |= {"input_names": list(inputs), **STYLES[style]}
        torch.onnx.export(torch_model(name), examples, path, **options)
    return str(path)


if __name__ == "__main__":
    print(path_of(*sys.argv[1:]))
