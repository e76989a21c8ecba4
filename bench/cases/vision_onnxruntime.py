from functools import partial

import data
from with_onnxruntime import Step, exported


def infer(name: str) -> Step:
    session, inputs = exported("vision", name), {"x": data.uniform("x", (1, 3, 224, 224), 0, 1)}
    return lambda: session.run(None, inputs)


CASES = {name: partial(infer, name) for name in ("mobilenet_eval", "resnet18_eval")}
