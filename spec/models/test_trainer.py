import contextlib
import csv
import os
import random
import signal
import subprocess
import time

import numpy as np
import torch
from PIL import Image
from support import LUA, Case, published
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
# A busy machine takes few steps in a life, and would need hundreds.
MAX_KILLS = 10


def kill_session(leader):
    subprocess.run(["pkill", "-KILL", "--session", str(leader.pid)], check=False)
    leader.wait()


class ImageFolder(Case):
    def setUp(self):
        super().setUp()
        generator = np.random.default_rng(0)
        for i in range(240):
            pixels = generator.integers(0, 128, (*generator.integers(20, 70, 2), 3), np.uint8)
            pixels[..., i % 3] += 100
            path = self.folder / f"data/class {i % 3}/{i}.{'png' if i % 2 else 'jpg'}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)

    def command(self, out, *flags):
        folders = ["--data", self.folder / "data", "--out", self.folder / out]
        return [LUA, "examples/image_folder.lua", *map(str, [*folders, *flags])]

    def rows(self, out):
        with open(self.folder / out / "log.csv") as file:
            return list(csv.DictReader(file))

    def survives_kills(self, launcher):
        """Each life is cut at a random moment after it has replaced the checkpoint."""
        subprocess.run(
            launcher + self.command("whole", "--epochs", 25), check=True, capture_output=True
        )
        checkpoint, kills = self.folder / "cut/checkpoint.safetensors", 0

        def stamp():
            with contextlib.suppress(FileNotFoundError):
                return os.stat(checkpoint).st_mtime_ns

        while True:
            before = stamp()
            job = subprocess.Popen(
                launcher + self.command("cut", "--epochs", 25),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            while job.poll() is None and stamp() == before:
                time.sleep(0.01)
            time.sleep(random.uniform(0, 0.3))
            if job.poll() is not None or kills == MAX_KILLS:
                break
            kill_session(job)
            self.assertIn(job.returncode, (0, -signal.SIGKILL))
            kills += 1
        print(f"[{kills} kills]", end=" ", flush=True)
        self.assertEqual(job.wait(), 0)
        self.assertGreater(kills, 2)
        for name in "best.safetensors", "final.safetensors", "log.csv":
            whole, cut = ((self.folder / out / name).read_bytes() for out in ("whole", "cut"))
            self.assertEqual(whole, cut, name)
        events = EventAccumulator(str(self.folder / "cut")).Reload()
        for name in "loss", "val_f1":
            logged = [(int(row["step"]), np.float32(row[name])) for row in self.rows("cut")]
            self.assertEqual([(one.step, one.value) for one in events.Scalars(name)], logged)
        self.assertGreater(float(self.rows("cut")[-1]["val_accuracy"]), 0.95)

    def test_kills_with_one_rank(self):
        self.survives_kills([])

    def test_kills_with_two_ranks(self):
        self.survives_kills(MPIRUN)

    def test_fine_tuning(self):
        model = published("RESNET", "timm/resnet18.a1_in1k")
        self.run_lua(*self.command("tuned", "--epochs", 4, "--size", 64, "--model", model)[1:])
        self.assertGreater(float(self.rows("tuned")[-1]["val_accuracy"]), 0.95)


class Optimizers(Case):
    def test_muon(self):
        """PyTorch orthogonalises in bfloat16, so the two agree to about 1% of the change."""
        torch.manual_seed(0)
        for shape in (16, 8), (8, 16):
            gradients, weight = torch.randn(5, *shape), torch.ones(shape, requires_grad=True)
            optimizer = torch.optim.Muon([weight], lr=0.1, weight_decay=0.2)
            for gradient in gradients:
                weight.grad = gradient
                optimizer.step()
            np.save(self.folder / "in.npy", gradients.numpy())
            script = """
              local gradients = lg.load(arg[1])
              local weight = lg.ones(gradients[1].shape, { requires_grad = true })
              local optimizer = lg.optim.Muon({ weight }, { lr = 0.1, weight_decay = 0.2 })
              for i = 1, #gradients do
                optimizer:zero_grad()
                weight:backward(gradients[i])
                optimizer:step()
              end
              lg.save(arg[2], weight:detach())"""
            self.evaluate(script, self.folder / "in.npy", self.folder / "out.npy")
            self.assert_within(np.load(self.folder / "out.npy"), weight.detach().numpy(), 5e-3)

    def test_schedules(self):
        schedulers = torch.optim.lr_scheduler
        for ours, make in {
            "one_cycle(1, 40)": lambda o: schedulers.OneCycleLR(o, 1, 40, cycle_momentum=False),
            "multi_step(1, { 3, 20 })": lambda o: schedulers.MultiStepLR(o, [3, 20]),
            "plateau(1, { patience = 2 })": lambda o: schedulers.ReduceLROnPlateau(o, patience=2),
        }.items():
            optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)
            scheduler, rates = make(optimizer), []
            for step in range(1, 41):
                rates.append(optimizer.param_groups[0]["lr"])
                optimizer.step()
                scheduler.step(*[step % 5 + 40 / step] if "plateau" in ours else [])
            script = f"""
              local rate = lg.optim.schedule.{ours}
              for step = 1, 40 do
                print(rate(step))
                if type(rate) == "table" then rate:observe(step % 5 + 40 / step) end
              end"""
            found = np.array(self.evaluate(script).split(), float)
            self.assert_within(found / rates, np.ones(40), 1e-9)
