import data
import torch
import with_torch
from transformers import GPT2Config, GPT2LMHeadModel
from with_torch import Step, tensor

PROMPT, TOKENS = 8, 32


def gpt2() -> Step:
    with torch.device("meta"):
        model = GPT2LMHeadModel(GPT2Config()).eval()
    model.to_empty(device=with_torch.device).tie_weights()
    for name, weight in model.transformer.named_parameters():
        centre = 1 if weight.ndim == 1 and name.endswith("weight") else 0
        weight.data.copy_(tensor(data.uniform(name, weight.shape, centre - 0.05, centre + 0.05)))
    model.forward = with_torch.compile(model.forward)
    prompt = tensor(data.labels("prompt", (1, PROMPT), model.config.vocab_size))
    options = {"max_new_tokens": TOKENS, "do_sample": False, "eos_token_id": None}
    options["cache_implementation"] = "static" if with_torch.compiled else "dynamic"

    @torch.inference_mode()
    def step() -> list[torch.Tensor]:
        return [model.generate(prompt, **options)[0, PROMPT:].float()]

    return step


CASES = {"gpt2": gpt2}
