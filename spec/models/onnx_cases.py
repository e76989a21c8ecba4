"""Runs ONNX's own test cases through lg.onnx.load, in one Lua process."""

import json
import re
import subprocess
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

RUNNER = Path(__file__).with_name("onnx_cases.lua")
NATIVE = re.compile(r"bool|u?int(8|16|32)|int64|float(16|32|64)")


class NodeCase(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float = 1e-3
    atol: float = 1e-7


def read_value(path, declared):
    kind = declared.type.WhichOneof("value")
    message, convert = {
        "tensor_type": (onnx.TensorProto(), numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto(), numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto(), numpy_helper.to_optional),
    }[kind]
    message.ParseFromString(path.read_bytes())
    if kind == "tensor_type" and declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
        message.data_type = onnx.TensorProto.BFLOAT16
    return convert(message)


def stored_cases(folder):
    for path in sorted(Path(folder).iterdir()):
        model = onnx.load(path / "model.onnx")
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        values = [
            [read_value(path / f"test_data_set_0/{side}_{i}.pb", v) for i, v in enumerate(declared)]
            for side, declared in (("input", inputs), ("output", model.graph.output))
        ]
        yield NodeCase(path.name, model, *values)


def generated_cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        for case in collect_testcases(None):
            yield NodeCase(case.name, case.model, *case.data_sets[0], case.rtol, case.atol)


def as_array(value):
    """An array that safetensors can hold, and the name of the dtype that carries it in luagrad."""
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    array = np.array(array, order="C")
    name = array.dtype.name
    if NATIVE.fullmatch(name):
        return array, name
    if name in ("int4", "int2", "uint4", "uint2"):
        return array.astype(name[:-1] + "8"), name[:-1] + "8"
    if "float" in name:
        return array.astype("float32"), name if name == "bfloat16" else "float32"
    return np.zeros(0, "uint8"), "uint8"


def describe(value, tensors):
    if value is None:
        return {}
    if isinstance(value, list):
        return {"list": [describe(item, tensors) for item in value]}
    key = str(len(tensors))
    tensors[key], dtype = as_array(value)
    return {"key": key, "dtype": dtype}


def compare(ours, expected, tensors, case):
    if expected is None:
        assert ours == {}, "an optional is not empty"
    elif isinstance(expected, list):
        for item, wanted in zip(ours["list"] or [], expected, strict=True):
            compare(item, wanted, tensors, case)
    else:
        (wanted, dtype), found = as_array(expected), tensors[ours["key"]]
        assert (ours["dtype"], found.shape) == (dtype, wanted.shape), f"{ours} of {found.shape}"
        rtol = 0 if wanted.dtype.kind != "f" else case.rtol
        # This is the allowance that ONNX's own runner makes.
        rtol = max(rtol, 2**-6) if dtype == "bfloat16" else rtol
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=case.atol)


def run(cases, folder, lua, *flags):
    """Gives the cases that luagrad refuses and those that it gets wrong, each with its reason."""
    tensors, listing = {}, []
    for i, case in enumerate(cases):
        onnx.save(case.model, folder / f"{i}.onnx")
        listing.append(describe(list(case.inputs), tensors))
    save_file(tensors, folder / "inputs.safetensors")
    (folder / "inputs.json").write_text(json.dumps(listing))
    subprocess.run([*lua, RUNNER, folder, *flags], check=True)
    results = json.loads((folder / "outputs.json").read_text())
    tensors, refused, wrong = load_file(folder / "outputs.safetensors"), {}, {}
    for case, result in zip(cases, results, strict=True):
        if "error" in result:
            refused[case.name] = result["error"]
            continue
        try:
            compare(result, list(case.outputs), tensors, case)
        except (AssertionError, KeyError, ValueError) as problem:
            wrong[case.name] = str(problem)
    return refused, wrong
