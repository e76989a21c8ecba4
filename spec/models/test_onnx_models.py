"""Published models against ONNX Runtime, and their gradients against PyTorch's."""

import torch  # isort: skip

import numpy as np
import onnx_exports
import onnxruntime
from safetensors.numpy import load_file, save_file
from support import Case

LOAD = """
local model, given = lg.onnx.load(arg[1]), lg.load(arg[2])
local inputs = {}
for i, name in ipairs(model.input_names) do inputs[i] = given[name] end
"""
INFER = """
local eager, compiled = lg.no_grad(model, unpack(inputs)), lg.compile(model)
lg.no_grad(compiled, unpack(inputs))
lg.save(arg[3], { eager = eager, compiled = lg.no_grad(compiled, unpack(inputs)) })
for _, node in ipairs(lg.trace(model, unpack(inputs)):nodes()) do print(node.op) end
"""
DIFFERENTIATE = """
lg.compile(function(...) model(...):square():mean():backward() end)(unpack(inputs))
local gradients = {}
for name, x in model:named_parameters() do gradients[name] = x.grad end
lg.save(arg[3], gradients)
"""


class Published(Case):
    def run_model(self, script, path, inputs):
        files = [self.folder / "inputs.safetensors", self.folder / "results.safetensors"]
        save_file(inputs, files[0])
        printed = self.evaluate(LOAD + script, path, *files)
        return load_file(files[1]), set(printed.split())

    def check(self, name, styles=onnx_exports.STYLES, is_relative=False):
        for style in styles:
            path = onnx_exports.path_of(name, style)
            session = onnxruntime.InferenceSession(path)
            for size in (1, 128), (3, 7):
                with self.subTest(style=style, size=size):
                    inputs = onnx_exports.inputs_of(name, *size)
                    results, ops = self.run_model(INFER, path, inputs)
                    expected = session.run(None, inputs)[0]
                    scale = abs(expected).max() if is_relative else 1
                    for result in results.values():
                        self.assert_within(result, expected, 1e-4 * scale)
                    self.assertEqual(ops & {"softmax", "erf", "tanh", "sqrt"}, set())

    def test_minilm(self):
        self.check("minilm", ["model"])

    def test_resnet(self):
        self.check("resnet")

    def test_vit(self):
        self.check("vit")

    # In these two, ONNX Runtime is itself 1e-4 or more from the result in float64.
    def test_gpt2(self):
        self.check("gpt2", is_relative=True)

    def test_whisper(self):
        self.check("whisper", is_relative=True)

    def test_gradients(self):
        inputs = onnx_exports.inputs_of("gpt2", 2, 12)
        ours, _ = self.run_model(DIFFERENTIATE, onnx_exports.path_of("gpt2", "dynamo"), inputs)
        model = onnx_exports.torch_model("gpt2")
        model(*map(torch.from_numpy, inputs.values())).square().mean().backward()
        theirs = dict(model.named_parameters(remove_duplicate=False))
        self.assertEqual(len(ours), len(list(model.parameters())))
        for name, gradient in ours.items():
            expected = theirs[name].grad.numpy()
            self.assertLess(np.linalg.norm(gradient - expected), 1e-3 * np.linalg.norm(expected))
