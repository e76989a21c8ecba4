import numpy as np
import onnx
import onnxruntime
from support import Case, published

# What ONNX has no ops for. Any other refusal of a case in the op table is a failure.
LINALG = "solve|lu,|cofactors|cholesky|qr|svd|eigh"
LACKING = rf"(for|needs) ({LINALG}|roi_(splat|argmax)|nms|zeta|\w*gamma|.*while_loop)"


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


class Save(Case):
    def compare(self, stem):
        model, runs = session(self.folder / f"{stem}.onnx"), list(self.folder.glob(f"{stem}-*.npz"))
        self.assertTrue(runs)
        for run in map(np.load, runs):
            inputs = {x.name: run[f"input{i}"] for i, x in enumerate(model.get_inputs(), 1)}
            outputs = model.run(None, inputs)
            self.assertEqual(len(inputs) + len(outputs), len(run))
            for i, theirs in enumerate(outputs, 1):
                ours = run[f"output{i}"]
                scale = np.abs(ours[np.isfinite(ours)].astype(float)).max(initial=1e-2)
                np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4 * scale, strict=True)

    def check(self, group):
        lines = self.run_lua("spec/models/onnx_saves.lua", self.folder, group).splitlines()
        self.assertGreater(len(lines), 10)
        for stem, name in (line.split("\t", 1) for line in lines):
            with self.subTest(name):
                self.compare(stem) if stem else self.assertRegex(name, LACKING)

    def test_layers(self):
        self.check("layers")

    def test_examples(self):
        self.check("examples")

    def test_programs(self):
        self.check("programs")

    def test_ops(self):
        self.check("ops")

    def test_resnet(self):
        self.evaluate(
            """local model = dofile("examples/resnet18.lua")(arg[1]):eval()
            local options = { dynamic = { { 1, 3, 4 } } }
            lg.onnx.save(arg[2] .. ".onnx", model, { lg.zeros(1, 3, 64, 64) }, options)
            local x = lg.randn(3, 3, 225, 97)
            lg.save(arg[2] .. "-1.npz", { input1 = x, output1 = lg.no_grad(model, x) })""",
            published("RESNET", "timm/resnet18.a1_in1k"),
            self.folder / "resnet",
        )
        self.compare("resnet")

    def test_errors_at_run_time(self):
        path = self.folder / "model.onnx"
        self.evaluate(
            """local rows, ids = lg.randn(5, 2), lg.ones({ 3 }, { dtype = "int64" })
            local function f(a, b) return lg.embedding(a, rows) + rows:narrow(1, 1, #b) * 2 end
            lg.onnx.save(arg[1], f, { ids, ids }, { dynamic = { { { 1, min = 2 } }, { 1 } } })""",
            path,
        )
        model = session(path)
        for a, b, message in [
            ([1, 0], [1, 1], "out of data bounds"),
            ([1, -1], [1, 1], "an id is negative"),
            ([1], [1], "must be at least 2"),
            ([1, 1], [1], "must equal dimension 1 of input_1"),
        ]:
            with self.assertRaisesRegex(Exception, message):
                model.run(None, {"input_1": np.array(a), "input_2": np.array(b)})

    def test_external_data(self):
        path = self.folder / "model.onnx"
        printed = self.evaluate(
            """require("luagrad.onnx.proto").MAX_BYTES = 2000
            local model = lg.nn.Linear(30, 30)
            lg.onnx.save(arg[1], model, { lg.ones(30) })
            print(model(lg.ones(30)):sum():item())""",
            path,
        )
        self.assertLess(path.stat().st_size, 2000)
        theirs = session(path).run(None, {"input": np.ones(30, np.float32)})[0]
        self.assertAlmostEqual(theirs.sum(), float(printed), places=4)
