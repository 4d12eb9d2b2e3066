"""Runs one case of `bench` on a peer: peer.py PEER CASE THREADS.

Each peer imports only what it needs, since its peak memory is reported.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], object]
TURN = 0.1


def on_pytorch(
    model: str, dims: list[int], threads: int, is_channels_last: bool
) -> Step:
    import networks
    import torch

    torch.set_num_threads(threads)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    if model == "inception":
        network = networks.inception(16).to(memory_format=layout)
        optimiser = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
        pixels, labels = torch.randn(dims[0], 1, 28, 28), torch.arange(dims[0]) % 10

        def learn() -> None:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(pixels), labels).backward()
            optimiser.step()

        return learn

    import transformers

    torch.set_grad_enabled(False)
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    if model == "minilm":
        bert = transformers.AutoModel.from_pretrained(
            networks.MINILM, add_pooling_layer=False
        )
        tokens = torch.arange(1000, 1000 + dims[1]).repeat(dims[0], 1)
        return lambda: networks.sentence_vectors(bert, tokens, torch.ones_like(tokens))
    resnet = transformers.ResNetForImageClassification.from_pretrained(networks.RESNET)
    resnet, images = resnet.to(memory_format=layout), torch.randn(dims[0], 3, 224, 224)
    return lambda: resnet(images.contiguous(memory_format=layout))


def on_onnxruntime(model: str, dims: list[int], threads: int) -> Step:
    import onnxruntime

    path = Path(__file__).parents[1] / "target" / "onnx" / f"{model}.onnx"
    if not path.exists():
        export = [
            sys.executable,
            str(Path(__file__).with_name("export.py")),
            model,
            str(path),
        ]
        subprocess.run(export, check=True, stdout=sys.stderr)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"]
    )
    if model == "resnet":
        images = np.random.default_rng(0).standard_normal(
            (dims[0], 3, 224, 224), np.float32
        )
        return lambda: session.run(None, {"images": images})
    tokens = np.tile(np.arange(1000, 1000 + dims[1]), (dims[0], 1))
    mask, types = np.ones_like(tokens), np.zeros_like(tokens)

    def embed() -> object:
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": types}
        sums = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def main() -> None:
    peer, case, threads = sys.argv[1], sys.argv[2].split("-"), int(sys.argv[3])
    model, dims = case[0], [int(dim) for dim in case[-1].split("x")]
    if peer == "onnxruntime":
        step = on_onnxruntime(model, dims, threads)
    else:
        step = on_pytorch(model, dims, threads, peer.endswith("channels-last"))
    for _ in sys.stdin:
        step()
        steps: list[dict[str, float]] = []
        start = time.perf_counter()
        while (now := time.perf_counter()) - start < TURN:
            step()
            steps.append({"step": time.perf_counter() - now})
        print(json.dumps(steps), flush=True)


if __name__ == "__main__":
    main()
