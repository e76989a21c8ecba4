"""Writes spec/io/files/ with NumPy, safetensors and Pillow, for the specs to read."""

import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent / "files"
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]

grid = np.arange(6).reshape(2, 3)
arrays = {dtype: grid.astype(dtype) for dtype in DTYPES}
arrays |= {"größe/数": np.array(7.5), "empty": np.zeros((0, 3), "int16")}
save_file(arrays, FOLDER / "python.safetensors")
np.savez_compressed(FOLDER / "compressed.npz", **arrays)

with zipfile.ZipFile(FOLDER / "layouts.npz", "w") as archive:
    cube = np.arange(24).reshape(2, 3, 4) - 5
    for name, array, version in [
        ("fortran", np.asfortranarray(cube.astype("<f4")), (1, 0)),
        ("big16", cube.astype(">i2"), (2, 0)),
        ("big32", cube.astype(">f4"), (3, 0)),
        ("big64", np.asfortranarray(cube.astype(">i8")), (1, 0)),
    ]:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, version)

rgba = Image.fromarray((np.arange(24).reshape(2, 3, 4) * 10).astype("uint8"))
rgba.save(FOLDER / "rgba.png")
rgba.convert("RGB").quantize(6).save(FOLDER / "palette.png")
linear = PngInfo()
linear.add(b"gAMA", (100000).to_bytes(4, "big"))
Image.fromarray((grid * 40 * 257).astype("uint16")).save(FOLDER / "grey16.png", pnginfo=linear)
orange = Image.new("RGB", (16, 8), (250, 120, 30))
orange.save(FOLDER / "progressive.jpg", quality=95, progressive=True)
orange.convert("CMYK").save(FOLDER / "cmyk.jpg", quality=95)
orange.convert("L").save(FOLDER / "grey.jpg", quality=95)
