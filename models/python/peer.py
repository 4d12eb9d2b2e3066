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
from numpy.typing import NDArray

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


def exported(script: str, what: str, file: str) -> Path:
    """The script runs once, and in its own process so that its memory does not count."""
    path = Path(__file__).parents[1] / "target" / file
    if not path.exists():
        command = [
            sys.executable,
            str(Path(__file__).with_name(script)),
            what,
            str(path),
        ]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def on_onnxruntime(model: str, dims: list[int], threads: int) -> Step:
    import onnxruntime

    path = exported("export.py", model, f"onnx/{model}.onnx")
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


class LlamaCpp:
    """SmolLM2 on llama.cpp, with weights of a type that `to_gguf.py` knows."""

    def __init__(self, kind: str, context: int, threads: int, is_flash: bool) -> None:
        import llama_cpp

        self.model = llama_cpp.Llama(
            str(exported("to_gguf.py", kind, f"gguf/smollm2-{kind}.gguf")),
            n_ctx=context,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=is_flash,
            # Mapped weights decode about 8% slower.
            use_mmap=False,
            verbose=False,
        )
        self.get_logits = llama_cpp.llama_get_logits_ith

    def logits(self, tokens: list[int], start: int) -> NDArray[np.float32]:
        """Puts the tokens after the first `start` of the text so far."""
        self.model.n_tokens = start
        self.model.eval(tokens)
        last = self.get_logits(self.model.ctx, -1)
        return np.ctypeslib.as_array(last, [self.model.n_vocab()])


def on_llama_cpp(case: list[str], threads: int, is_flash: bool) -> Step:
    *_, phase, length = case
    kind = case[1] if case[1] != phase else "f32"
    tokens = list(range(1000, 1000 + int(length)))
    start = 0 if phase == "prompt" else len(tokens) - 1
    decoder = LlamaCpp(kind, len(tokens), threads, is_flash)
    decoder.logits(tokens, 0)
    return lambda: decoder.logits(tokens[start:], start).argmax()


def main() -> None:
    peer, case, threads = sys.argv[1], sys.argv[2].split("-"), int(sys.argv[3])
    model, dims = case[0], [int(dim) for dim in case[-1].split("x")]
    if peer == "onnxruntime":
        step = on_onnxruntime(model, dims, threads)
    elif peer.startswith("llama.cpp"):
        step = on_llama_cpp(case, threads, peer.endswith("flash-attention"))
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
