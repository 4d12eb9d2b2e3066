"""Writes the logs of this folder. The networks are tiny, so that the tests are quick.

    ONEDNN_VERBOSE=1 python generate.py pytorch > pytorch.log
    python generate.py export FOLDER
    ONEDNN_VERBOSE=1 python generate.py openvino FOLDER > openvino.log
    ONEDNN_VERBOSE=1 onednn-bench --check --backend onednn --suite own.tsv > own.log

They were made with PyTorch 2.14 and OpenVINO 2025.3.
"""

import io
import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils import mkldnn


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.full = nn.Conv2d(16, 16, 3, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.full(torch.relu(self.depthwise(x))))


def convolutional() -> nn.Module:
    stem = [nn.Conv2d(3, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)]
    return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), Block(), Block(), *head)


def feed_forward() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))


def say(text: str) -> None:
    print(text, end="", flush=True)


def on_pytorch(images: torch.Tensor, tokens: torch.Tensor) -> None:
    say("Epoch 1, of 1\n")
    convolutional()(images).sum().backward()
    with torch.autocast("cpu"):
        loss = feed_forward()(tokens).sum()
    loss.backward()
    say(f"op,shape\nloss {loss.item():.3f}\n100%|#####| 1/1 ")
    with torch.no_grad():
        mkldnn.to_mkldnn(convolutional().eval())(images.to_mkldnn())
        nn.ConvTranspose2d(3, 3, 2, 2)(images)
        torch.backends.quantized.engine = "onednn"
        on_bytes = torch.ao.nn.quantized.Conv2d(3, 16, 3)
        on_bytes(torch.quantize_per_tensor(images, 0.03, 120, torch.quint8))
        torch.ao.quantization.quantize_dynamic(feed_forward(), {nn.Linear})(tokens)


def export(images: torch.Tensor, tokens: torch.Tensor, folder: Path) -> None:
    """Saves each network in floats, in static int8, and with compressed weights."""
    import nncf
    import openvino

    for name, network, x in [
        ("a", convolutional(), images),
        ("b", feed_forward(), tokens),
    ]:
        file = io.BytesIO()
        torch.onnx.export(network.eval(), (x,), file, dynamo=False)
        model = openvino.Core().read_model(file.getvalue())
        forms = {
            "bf16": model,
            "int8": nncf.quantize(model, nncf.Dataset([x.numpy()]), subset_size=1),
            "compressed": nncf.compress_weights(model.clone()),
        }
        for form, saved in forms.items():
            openvino.save_model(saved, folder / f"{name}-{form}.xml", False)


def on_openvino(folder: Path) -> None:
    import openvino

    for path in sorted(folder.glob("*.xml")):
        say(f"Running {path.name}\n")
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if "bf16" in path.name else "f32"
        }
        model = openvino.Core().compile_model(path, "CPU", settings)
        model(torch.randn(*model.inputs[0].shape).numpy())


def main() -> None:
    # OpenVINO and NNCF report their use from the moment of import, unless they are told not to.
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}
    torch.manual_seed(0)
    images, tokens = torch.randn(2, 3, 20, 20), torch.randn(2, 40, 64)
    match sys.argv[1:]:
        case ["pytorch"]:
            on_pytorch(images, tokens)
        case ["export", folder]:
            export(images, tokens, Path(folder))
        case ["openvino", folder]:
            on_openvino(Path(folder))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
