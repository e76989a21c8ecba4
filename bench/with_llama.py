"""llama.cpp as a peer, through llama-cpp-python. Build that for this processor:

CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python gguf
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

Step = Callable[[], list[np.ndarray]]
Shape = tuple[int, ...]
Type = gguf.GGMLQuantizationType
TYPES = {"f32": Type.F32, "bf16": Type.BF16, "q8": Type.Q8_0, "q4": Type.Q4_0}
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))


def start(mode: str, device: str) -> None:
    if device != "cpu":
        sys.exit(f"absent: {mode} is a peer on the CPU only")


def finish(results: list[np.ndarray]) -> None:
    """A step has read its results, so there is nothing to wait for."""


to_numpy = np.asarray


def seconds_of(step: Step, count: int) -> float:
    started = time.perf_counter()
    for _ in range(count):
        step()
    return time.perf_counter() - started


def shapes_of(config: dict[str, Any], head: int) -> dict[str, Shape]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = (config["vocab_size"], width)
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_gguf(
    path: str, config: dict[str, Any], weight_of: Callable[[str, Shape], np.ndarray], width: str
) -> None:
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(8192)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, shape in shapes_of(config, head).items():
        weight = weight_of(name + ".weight", shape)
        if name.endswith(("q_proj", "k_proj")):
            # llama.cpp rotates adjacent pairs of features, where the published model pairs halves.
            weight = weight.reshape(-1, 2, head // 2, shape[1]).swapaxes(1, 2).reshape(shape)
        # As in nn.quantize. llama-quantize, too, gives SmolLM2's embedding 8 bits.
        kind = TYPES["q8" if width == "q4" and "embed" in name else width]
        kind = kind if len(shape) == 2 else Type.F32
        writer.add_tensor(
            names.get_name(name) + ".weight", gguf.quantize(weight, kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Model:
    """With llama.cpp's default settings, and room for `length` tokens."""

    def __init__(
        self,
        config: dict[str, Any],
        weight_of: Callable[[str, Shape], np.ndarray],
        width: str,
        length: int,
    ) -> None:
        llama.llama_backend_init()
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            write_gguf(file.name, config, weight_of, width)
            model = llama.llama_model_load_from_file(
                file.name.encode(), llama.llama_model_default_params()
            )
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = length, THREADS, THREADS
        self.context = llama.llama_init_from_model(model, settings)
        self.batch, self.vocabulary = llama.llama_batch_init(length, 0, 1), config["vocab_size"]

    def prepare(self, ids: np.ndarray, past: int, scored: int = 1) -> None:
        """Makes `ids` follow the first `past` tokens, with scores after the last `scored`."""
        batch, self.past, self.scored = self.batch, past, scored
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.logits[i] = token, past + i, i >= len(ids) - scored
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0

    def scores(self) -> np.ndarray:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), 0, self.past, -1)
        if status := llama.llama_decode(self.context, self.batch):
            sys.exit(f"llama_decode gave {status}")
        return np.ctypeslib.as_array(
            llama.llama_get_logits(self.context), (self.scored, self.vocabulary)
        )
