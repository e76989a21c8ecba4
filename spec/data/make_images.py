"""Writes images.npz: each kind of PNG and JPEG, and the pixels that Pillow reads from it.

It needs NumPy, Pillow, and cjpeg from libjpeg-turbo.
"""

import io
import itertools
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

# PNG's colour types, with their channels and depths.
COLOUR_TYPES = {
    0: (1, [1, 2, 4, 8, 16]),
    2: (3, [8, 16]),
    3: (1, [1, 2, 4, 8]),
    4: (2, [8, 16]),
    6: (4, [8, 16]),
}
# The first row and column of each Adam7 pass, and its steps.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]
SAMPLINGS = ["1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "4x2", "2x4", "3x1", "3x2", "2x2,2x1,1x2"]
ORIENTATION = 274
random = np.random.default_rng(1)
arrays: dict[str, np.ndarray] = {}


def chunk(kind: bytes, content: bytes) -> bytes:
    return (
        struct.pack(">I", len(content))
        + kind
        + content
        + struct.pack(">I", zlib.crc32(kind + content))
    )


def png(values: np.ndarray, colour: int, depth: int, interlace: int, extra: bytes) -> bytes:
    """Pillow writes neither interlacing nor most depths."""
    lines = b""
    for top, left, down, across in ADAM7 if interlace else [(0, 0, 1, 1)]:
        for row in values[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            lines += b"\0" + np.packbits(bits).tobytes()
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], depth, colour, 0, 0, interlace)
    image = chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + extra + image


def pillow(content: bytes) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    return np.asarray(image if image.mode == "I;16" else image.convert("RGBA"))


def add(name: str, content: bytes, pixels: np.ndarray | None = None) -> None:
    arrays[name] = np.frombuffer(content, "uint8")
    arrays[f"{name} pixels"] = (pillow(content) if pixels is None else pixels).transpose(2, 0, 1)


def saved(image: Image.Image, kind: str, **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


for colour, (channels, depths) in COLOUR_TYPES.items():
    for depth, interlace, keyed in itertools.product(depths, [0, 1], [0, 1] if colour < 4 else [0]):
        values = random.integers(2**depth, size=(5, 6, channels))
        extra = chunk(b"gAMA", struct.pack(">I", 100000))
        if colour == 3:
            values %= 16
            extra += chunk(b"PLTE", random.bytes(3 * min(2**depth, 16)))
        if keyed:
            extra += chunk(
                b"tRNS", b"\0\x80" if colour == 3 else values[0, 0].astype(">u2").tobytes()
            )
        content = png(values, colour, depth, interlace, extra)
        expected = pillow(content)
        if colour != 3:
            # Pillow cuts 16-bit colour to 8 bits, and misses the transparent value at some depths.
            most = 65535 if depth == 16 else 255
            scaled = values * (most // (2**depth - 1))
            is_clear = (values == values[0, 0]).all(2, keepdims=True) & bool(keyed)
            alpha = scaled[..., -1:] if colour >= 4 else np.where(is_clear, 0, most)
            exact = np.dstack([scaled[..., [0, 1, 2] if colour & 2 else [0, 0, 0]], alpha])
            if expected.ndim == 2:
                assert (expected == exact[..., 0]).all()
            else:
                compared = slice(None if depth == 8 or not keyed else 3)
                assert (expected == exact >> (8 if depth == 16 else 0))[..., compared].all()
            expected = exact.astype("int32" if depth == 16 else "uint8")
        add(
            f"PNG type {colour}, depth {depth}, interlace {interlace}, tRNS {keyed}",
            content,
            expected,
        )

photo = Image.fromarray(random.integers(256, size=(3, 3, 3), dtype="uint8")).resize((35, 9))
for sampling in SAMPLINGS:
    command = ["cjpeg", "-optimize", "-sample", sampling]
    add(f"JPEG sampling {sampling}", subprocess.check_output(command, input=saved(photo, "PPM")))

for orientation, (kind, order) in itertools.product(range(10), [("JPEG", "<"), ("PNG", ">")]):
    exif = Image.Exif()
    exif.endian = order
    exif.update({270: "A tag before it", ORIENTATION: orientation})
    options = {"exif": exif.tobytes(), "optimize": True}
    add(f"{kind} orientation {orientation}", saved(photo.resize((3, 2)), kind, **options))

np.savez_compressed(Path(__file__).parent / "images.npz", **arrays)
