"""Saves a model for ONNX Runtime: export.py resnet|minilm FILE."""

import shutil
import sys
from pathlib import Path

import huggingface_hub
import networks
import torch
import transformers


def main() -> None:
    model, path = sys.argv[1], Path(sys.argv[2])
    partial = path.with_suffix(".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    if model == "minilm":
        published = huggingface_hub.hf_hub_download(
            "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
        )
        shutil.copyfile(published, partial)
    else:
        torch.onnx.export(
            transformers.ResNetForImageClassification.from_pretrained(networks.RESNET),
            (torch.zeros(2, 3, 224, 224),),
            partial,
            input_names=["images"],
            dynamic_shapes=[{0: "batch"}],
            external_data=False,
        )
    partial.rename(path)


if __name__ == "__main__":
    main()
