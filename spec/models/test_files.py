import itertools

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file, save_file
from support import Case

SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3, 4)]
COPY = "lg.save(arg[2], lg.load(arg[1]))"


def any_bits(dtype, shape):
    """NaNs and subnormals too."""
    dtype, count = np.dtype(dtype), int(np.prod(shape))
    most = 2 if dtype.kind == "b" else 256
    bits = np.random.default_rng(count).integers(most, size=count * dtype.itemsize, dtype="u1")
    return bits.view(dtype).reshape(shape)


class Files(Case):
    def assert_same(self, ours, theirs):
        native = theirs.astype(theirs.dtype.newbyteorder("="))
        self.assertEqual((ours.dtype, ours.shape), (native.dtype, native.shape))
        self.assertEqual(ours.tobytes(), native.tobytes())

    def test_numpy(self):
        codes = ["b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
        arrays = {
            f"é/{order}{code} {shape} {layout}": any_bits(order + code, shape).copy(layout)
            for order, code, shape, layout in itertools.product("<>", codes, SHAPES, "CF")
        }
        for save in np.savez, np.savez_compressed:
            save(self.folder / "in.npz", **arrays)
            self.evaluate(COPY, self.folder / "in.npz", self.folder / "out.npz")
            with np.load(self.folder / "out.npz") as back:
                self.assertCountEqual(back, arrays)
                for name, array in arrays.items():
                    self.assert_same(back[name], array)
        for array in list(arrays.values())[::7]:
            np.save(self.folder / "in.npy", array)
            self.evaluate(COPY, self.folder / "in.npy", self.folder / "out.npy")
            self.assert_same(np.load(self.folder / "out.npy"), array)

    def test_safetensors(self):
        names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
        tensors = {}
        for name, shape in itertools.product(names.split(), SHAPES):
            dtype = getattr(torch, name)
            bits = any_bits("b1" if name == "bool" else f"i{dtype.itemsize}", shape)
            tensors[f'数 "{name}".{shape}'] = torch.from_numpy(bits).view(dtype)
        save_file(tensors, self.folder / "in.safetensors")
        script = "lg.save(arg[2], { step = 1, { inner = lg.load(arg[1]) } })"
        self.evaluate(script, self.folder / "in.safetensors", self.folder / "out.safetensors")
        back = load_file(self.folder / "out.safetensors")
        self.assertEqual(len(back), len(tensors))
        for name, tensor in tensors.items():
            ours, bits = back[f"1.inner.{name}"], getattr(torch, f"int{8 * tensor.itemsize}")
            self.assertEqual(ours.dtype, tensor.dtype)
            self.assertTrue(torch.equal(ours.view(bits), tensor.view(bits)), name)

    def test_images(self):
        photo = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((101, 67))
        kinds = [(mode, "png") for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]]
        script = "lg.save(arg[2], lg.data.read_image(arg[1], { channels = 3 }))"
        for mode, extension in kinds + [(mode, "jpg") for mode in ["L", "RGB", "CMYK"]]:
            path = self.folder / f"in.{extension}"
            photo.convert(mode).save(path)
            self.evaluate(script, path, self.folder / "out.npy")
            expected = np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)
            self.assert_same(np.load(self.folder / "out.npy"), expected)
