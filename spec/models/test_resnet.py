import numpy as np
import timm
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file
from support import Case, published


class ResNet(Case):
    def test_logits(self):
        folder = published("RESNET", "timm/resnet18.a1_in1k")
        model = timm.create_model("resnet18.a1_in1k").eval()
        model.load_state_dict(load_file(f"{folder}/model.safetensors"))
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
        Image.open(photo).resize((301, 150)).save(self.folder / "wide.png")
        Image.open(photo).resize((235, 235)).save(self.folder / "square.png")
        for path in photo, self.folder / "wide.png", self.folder / "square.png":
            logits = self.folder / "logits.npy"
            flags = ["--model", folder, "--image", path, "--logits", logits]
            printed = self.run_lua("examples/resnet.lua", *flags)
            with torch.no_grad():
                expected = model(prepare(Image.open(path))[None])[0].numpy()
            with self.subTest(path):
                self.assert_within(np.load(logits), expected, 1e-3)
                self.assertIn(f"class {expected.argmax() + 1} ", printed.splitlines()[0])
