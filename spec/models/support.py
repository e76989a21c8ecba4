import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from huggingface_hub import snapshot_download

LUA = os.environ.get("LUA", "luajit")


def published(variable, name, *files):
    wanted = ["config.json", "model.safetensors", *files]
    return os.environ.get(variable) or snapshot_download(name, allow_patterns=wanted)


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_lua(self, *arguments, script=None, stderr=b""):
        command = [LUA, *map(str, arguments)]
        done = subprocess.run(command, input=script, capture_output=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr.decode())
        self.assertEqual(done.stderr, stderr)
        return done.stdout.decode()

    def evaluate(self, script, *arguments):
        return self.run_lua(
            "-", *arguments, script=f'local lg = require "luagrad"\n{script}'.encode()
        )

    def assert_within(self, ours, theirs, tolerance):
        self.assertEqual(ours.shape, theirs.shape)
        gap = abs(ours - theirs).max()
        print(f"[gap {gap:.1e}]", end=" ", flush=True)
        self.assertLessEqual(gap, tolerance)
