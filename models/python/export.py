"""Saves a model for a peer: export.py resnet|minilm FILE.

A FILE named as `resnet.onnx` is in f32. One named as `resnet-int8.onnx` is quantised by
ONNX Runtime, and one named as `resnet-int8.xml` by OpenVINO's NNCF.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import networks
import peer
import pipelines
import samples
import torch
import transformers
from PIL import Image


def save_floats(model: str, path: Path) -> None:
    if model == "minilm":
        published = huggingface_hub.hf_hub_download(
            "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
        )
        shutil.copyfile(published, path)
    else:
        torch.onnx.export(
            transformers.ResNetForImageClassification.from_pretrained(networks.RESNET),
            (torch.zeros(2, 3, 224, 224),),
            path,
            input_names=["images"],
            dynamic_shapes=[{0: "batch"}],
            external_data=False,
        )


def calibration_inputs(model: str) -> list[dict[str, Any]]:
    if model == "minilm":
        tokenizer = transformers.AutoTokenizer.from_pretrained(networks.MINILM)
        return [
            dict(tokenizer(sentence, truncation=True, return_tensors="np"))
            for sentence in pipelines.SENTENCES + pipelines.LONG_SENTENCES
        ]
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(networks.RESNET)
    photos = (Image.open(path).convert("RGB") for path in samples.CALIBRATION)
    return [
        {"images": processor(photo, return_tensors="np").pixel_values}
        for photo in photos
    ]


def quantise_for_onnxruntime(model: str, floats: Path, path: Path) -> None:
    """Its manual advises dynamic scales for transformers, and static ones for convolutions."""
    from onnx import TensorProto
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    prepared = path.with_name("prepared")
    if model == "minilm":
        optimize_model(str(floats), "bert").save_model_to_file(str(prepared))
        types = {"DefaultTensorType": TensorProto.FLOAT}
        quantization.quantize_dynamic(
            prepared, path, per_channel=True, extra_options=types
        )
    else:
        inputs = iter(calibration_inputs(model))

        class Reader(quantization.CalibrationDataReader):  # type: ignore[misc, unused-ignore]
            def get_next(self) -> dict[str, Any] | None:
                return next(inputs, None)

        quantization.quant_pre_process(floats, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            path,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    prepared.unlink()


def quantise_for_openvino(model: str, floats: Path, path: Path) -> None:
    openvino = peer.import_openvino()
    import nncf

    inputs = calibration_inputs(model)
    quantised = nncf.quantize(
        openvino.Core().read_model(floats),
        nncf.Dataset(inputs),
        subset_size=len(inputs),
        model_type=nncf.ModelType.TRANSFORMER if model == "minilm" else None,
    )
    openvino.save_model(quantised, path, compress_to_fp16=False)


def main() -> None:
    model, path = sys.argv[1], Path(sys.argv[2])
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        if path.stem == model:
            save_floats(model, partial)
        elif path.suffix == ".xml":
            quantise_for_openvino(model, peer.onnx_file(model, "f32"), partial)
        else:
            quantise_for_onnxruntime(model, peer.onnx_file(model, "f32"), partial)
        # OpenVINO's weights lie in a second file. The one that marks the export as done moves last.
        for file in sorted(Path(folder).iterdir(), key=lambda file: file == partial):
            file.rename(path.with_name(file.name))


if __name__ == "__main__":
    main()
