"""lg.load and load_state_dict against the files that PyTorch and safetensors write."""

import argparse
import collections
import itertools
import json
import math

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file
from support import Case

COPY = "lg.save(arg[2], lg.load(arg[1]))"
DTYPES = "bool uint8 int8 int16 int32 int64 uint16 uint32 float16 bfloat16 float32 float64"
FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
WAYS = [
    {"_use_new_zipfile_serialization": is_zip, "pickle_protocol": protocol}
    for is_zip, protocol in itertools.product([True, False], [1, 2, 3, 4, 5])
]
TIED = """
  local model = lg.nn.Sequential({ lg.nn.Embedding(5, 3), lg.nn.Linear(3, 5) })
  model[2].weight = model[1].weight
"""


def views(x):
    yield from [x, x.permute(2, 0, 1), x[1], x[:, 1:, ::3], x[1, 2, 3], x[:0], x[:, :1, :1]]
    yield from [x[0, 0].expand(3, 5), x.flatten().unfold(0, 4, 3), x[0].diagonal()]
    yield x[None].contiguous(memory_format=torch.channels_last)


class PyTorch(Case):
    def assert_loads(self, path, expected):
        self.evaluate(COPY, path, self.folder / "out.safetensors")
        found = load_file(self.folder / "out.safetensors")
        self.assertCountEqual(found, expected)
        for name, tensor in expected.items():
            torch.testing.assert_close(
                found[name], tensor, rtol=0, atol=0, equal_nan=True, msg=name
            )

    def test_dtypes_and_views(self):
        tensors = {}
        for name in DTYPES.split():
            whole = (torch.rand(2, 3, 5) * 100).floor().to(getattr(torch, name))
            tensors |= {f"{name} {i}": view for i, view in enumerate(views(whole))}
        tensors["parameter"] = torch.nn.Parameter(torch.randn(3))
        tensors["noted"], tensors["negated"] = torch.randn(2), torch._neg_view(torch.randn(2))
        tensors["noted"].note = tensors["parameter"].note = "an attribute"
        for way in WAYS:
            with self.subTest(way):
                torch.save(tensors, self.folder / "in.pt", **way)
                self.assert_loads(self.folder / "in.pt", tensors)
        torch.serialization.set_crc32_options(False)
        self.addCleanup(torch.serialization.set_crc32_options, True)
        torch.save(tensors, self.folder / "in.pth")
        self.assert_loads(self.folder / "in.pth", tensors)

    def test_complex(self):
        x = torch.randn(2, 3, dtype=torch.complex64)
        tensors = {"plain": x, "adjoint": x.mH}
        for way in WAYS[1::5]:
            torch.save(tensors, self.folder / "in.pt", **way)
            self.assert_loads(self.folder / "in.pt", tensors)

    def test_float8(self):
        codes = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
        tensors = {name: codes.clone().view(getattr(torch, name)) for name in FLOAT8.split()}
        save_file(tensors, self.folder / "in.safetensors")
        wide = {name: x.float().bfloat16() for name, x in tensors.items()}
        self.assert_loads(self.folder / "in.safetensors", wide)
        for way in WAYS[1::5]:
            torch.save({k: x[1:].T for k, x in tensors.items()}, self.folder / "in.bin", **way)
            self.assert_loads(self.folder / "in.bin", {k: x[1:].T for k, x in wide.items()})

    def test_checkpoint(self):
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
        optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(4, 2, 3, 3)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 7])
        model(x).square().sum().backward()
        optimizer.step()
        numbers = [0, 255, 256, -1, 2**31, -(2**40), 2**53 - 1, 0.1, -math.inf]
        checkpoint = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "schedule": schedule.state_dict(),
            "x": x,
            "numbers": numbers,
            "wide": [2**63 + 1, -(2**100)],
            "others": [torch.Size([2]), {7}, torch.float16, torch.device("cuda", 1), "é", b"\xff"],
            "nothing": (None, True, False, b"", collections.defaultdict(list, a=[1])),
        }
        script = """
          local saved, nn = lg.load(arg[1]), lg.nn
          local model = nn.Sequential({ nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3) })
          model:load_state_dict(arg[1], { prefix = "model." })
          lg.save(arg[2], { y = model:eval()(saved.x), moment = saved.optimizer.state[0].exp_avg })
          assert(saved.schedule.milestones[7] == 1 and saved.others[6] == "\\255")
          local none, yes, no, empty, dict = unpack(saved.nothing, 1, 5)
          assert(none == nil and yes == true and no == false and empty == "" and dict.a[1] == 1)
          table.remove(saved.numbers, 9)
          saved.others[6] = nil
          print(require("luagrad.io.json").encode({ saved.numbers, saved.wide, saved.others }))"""
        others = [[2], [7], "torch.float16", "cuda:1", "é"]
        for way in WAYS:
            torch.save(checkpoint, self.folder / "in.ckpt", **way)
            printed = self.evaluate(script, self.folder / "in.ckpt", self.folder / "o.safetensors")
            wide = [str(number) for number in checkpoint["wide"]]
            self.assertEqual(json.loads(printed), [numbers[:-1], wide, others])
            found = load_file(self.folder / "o.safetensors")
            self.assertTrue(
                torch.equal(found["moment"], optimizer.state[model[0].weight]["exp_avg"])
            )
            torch.testing.assert_close(found["y"], model.eval()(x))

    def test_refusals(self):
        path = self.folder / "in.pt"
        for value, cause in [
            (torch.nn.ReLU(), "torch.nn.modules.activation.ReLU"),
            (argparse.Namespace(), "argparse.Namespace"),
            (torch.eye(2).to_sparse(), "_rebuild_sparse_tensor"),
            ([None] * 2**24, "over the limit"),
        ]:
            torch.save(value, path)
            message = self.evaluate("print(pcall(lg.load, arg[1]))", path)
            self.assertRegex(message, f"^false.*in.pt.*{cause}")

    def test_shards(self):
        tensors = {f"layers.{i}.weight": torch.randn(30, 10) for i in range(7)}
        for is_safe in [True, False]:
            folder = self.folder / str(is_safe)
            folder.mkdir()
            save_torch_state_dict(tensors, folder, max_shard_size=3000, safe_serialization=is_safe)
            (index,) = folder.glob("*.index.json")
            self.assert_loads(index, tensors)
            self.assert_loads(folder, tensors)

    def test_tied_weights(self):
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
        model[1].weight = model[0].weight
        script = TIED + "lg.save(arg[1], model:state_dict()) print(model[1].weight:sum():item())"
        total = float(self.evaluate(script, self.folder / "tied.safetensors"))
        model.load_state_dict(load_file(self.folder / "tied.safetensors"), strict=True)
        self.assertAlmostEqual(model[1].weight.sum().item(), total, places=5)
        torch.save(model.state_dict(), self.folder / "tied.pt")
        script = "local s = lg.load(arg[1]) assert(rawequal(s['0.weight'], s['1.weight']))"
        self.evaluate(TIED + script + " model:load_state_dict(s)", self.folder / "tied.pt")
