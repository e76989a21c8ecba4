"""ONNX's own cases. Each one passes, or is refused for a named reason, or is listed here."""

import re

import onnx_cases
from support import LUA, Case

DEBIAN = "/usr/share/libonnx-testdata/data"
# Cases that cannot agree, by the reason.
RANDOM = r"bernoulli|training_dropout(_default)?(_mask)?$"
# The `onnx` package has since changed these results, and we give its new ones.
SUPERSEDED = r"adam_multiple|maxunpool_export_with_output_shape|downsample_scales.*align_corners"
# These hold results of about 1e-7 or one last digit to more than the dtype keeps.
ROUNDING = r"logsoftmax_small_log_probability|sce_small_loss|4d_causal_fp16_expanded|dft_inverse"
# It counts the overhang of ceil_mode as padding, which PyTorch and ONNX Runtime do not.
OVERHANG = r"dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# Their inputs do not have the shapes that their graphs declare.
MISDECLARED = r"castlike_.*BFLOAT16"


class NodeCases(Case):
    def check(self, cases, least, differing, *flags):
        cases = list(cases)
        refused, wrong = onnx_cases.run(cases, self.folder, [LUA], *flags)
        passed = len(cases) - len(refused) - len(wrong)
        print(f"[{passed} of {len(cases)}]", end=" ", flush=True)
        self.assertEqual({k: v for k, v in wrong.items() if not re.search(differing, k)}, {})
        unnamed = [k for k, v in refused.items() if "luagrad lacks" not in v]
        self.assertEqual({k: refused[k] for k in unnamed if not re.search(MISDECLARED, k)}, {})
        self.assertGreaterEqual(passed, least)

    def test_debian(self):
        self.check(onnx_cases.stored_cases(f"{DEBIAN}/node"), 885, f"{RANDOM}|{SUPERSEDED}")

    def test_debian_compiled(self):
        cases = onnx_cases.stored_cases(f"{DEBIAN}/node")
        self.check(cases, 885, f"{RANDOM}|{SUPERSEDED}", "compiled")

    def test_newest(self):
        self.check(onnx_cases.generated_cases(), 2090, f"{RANDOM}|{ROUNDING}|{OVERHANG}")
