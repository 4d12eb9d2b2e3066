"""Runs one case of `bench` on a peer: peer.py PEER CASE THREADS.

Each peer imports only what it needs, since its peak memory is reported.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Step = Callable[[], object]
Arrays = dict[str, NDArray[Any]]
TURN = 0.1
GGUF_TYPES = {"f32": "f32", "bf16": "bf16", "int8": "q8_0", "int4": "q4_0"}


@dataclass
class Case:
    model: str
    precision: str
    is_prompt: bool
    dims: list[int]

    @staticmethod
    def named(name: str) -> "Case":
        model, *words, size = name.split("-")
        precision = next((word for word in words if word in GGUF_TYPES), "f32")
        dims = [int(dim) for dim in size.split("x")]
        return Case(model, precision, "prompt" in words, dims)


def on_pytorch(case: Case, threads: int, is_channels_last: bool) -> Step:
    import networks
    import torch

    model, dims = case.model, case.dims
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
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[case.precision]
    if model == "minilm":
        bert = transformers.AutoModel.from_pretrained(
            networks.MINILM, add_pooling_layer=False, dtype=dtype
        )
        tokens = torch.arange(1000, 1000 + dims[1]).repeat(dims[0], 1)
        return lambda: networks.sentence_vectors(bert, tokens, torch.ones_like(tokens))
    resnet = transformers.ResNetForImageClassification.from_pretrained(networks.RESNET)
    resnet = resnet.to(dtype, memory_format=layout)
    images = torch.randn(dims[0], 3, 224, 224)
    return lambda: resnet(images.to(dtype, memory_format=layout))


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


def onnx_file(model: str, precision: str) -> Path:
    name = model if precision == "f32" else f"{model}-{precision}"
    return exported("export.py", model, f"onnx/{name}.onnx")


def graph_inputs(case: Case) -> Arrays:
    if case.model == "resnet":
        dims = (case.dims[0], 3, 224, 224)
        return {"images": np.random.default_rng(0).standard_normal(dims, np.float32)}
    tokens = np.tile(np.arange(1000, 1000 + case.dims[1]), (case.dims[0], 1))
    mask, types = np.ones_like(tokens), np.zeros_like(tokens)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": types}


def graph_step(case: Case, run: Callable[[Arrays], Any]) -> Step:
    """MiniLM's graph ends with the vectors of the tokens, so its step also pools them."""
    inputs = graph_inputs(case)
    if case.model == "resnet":
        return lambda: run(inputs)
    mask = inputs["attention_mask"][:, None].astype(np.float32)

    def embed() -> object:
        sums = (mask @ run(inputs)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def on_onnxruntime(case: Case, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        onnx_file(case.model, case.precision),
        options,
        providers=["CPUExecutionProvider"],
    )
    return graph_step(case, lambda inputs: session.run(None, inputs))


def import_openvino() -> Any:
    """OpenVINO and NNCF report their use from the moment of import, unless they are told not to."""
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}
    import openvino

    return openvino


def on_openvino(case: Case, threads: int, float_type: str) -> Step:
    """In int8, `float_type` is that of the layers which NNCF leaves in floats."""
    if case.precision == "int8":
        path = exported("export.py", case.model, f"openvino/{case.model}-int8.xml")
    else:
        path = onnx_file(case.model, "f32")
    core = import_openvino().Core()
    model = core.read_model(path)
    # OpenVINO is fastest when it knows the dims as it compiles.
    model.reshape({name: it.shape for name, it in graph_inputs(case).items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": float_type,
        "INFERENCE_NUM_THREADS": threads,
        # Without this, it takes fewer threads than it is given if some share a core.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return graph_step(
        case, lambda it: request.infer(it, share_inputs=True, share_outputs=True)
    )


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


def on_llama_cpp(case: Case, threads: int, is_flash: bool) -> Step:
    tokens = list(range(1000, 1000 + case.dims[0]))
    start = 0 if case.is_prompt else len(tokens) - 1
    decoder = LlamaCpp(GGUF_TYPES[case.precision], len(tokens), threads, is_flash)
    decoder.logits(tokens, 0)
    return lambda: decoder.logits(tokens[start:], start).argmax()


def main() -> None:
    peer, case, threads = sys.argv[1], Case.named(sys.argv[2]), int(sys.argv[3])
    if peer == "onnxruntime":
        step = on_onnxruntime(case, threads)
    elif peer.startswith("openvino"):
        is_bf16 = case.precision == "bf16" or peer.endswith("bf16")
        step = on_openvino(case, threads, "bf16" if is_bf16 else "f32")
    elif peer.startswith("llama.cpp"):
        step = on_llama_cpp(case, threads, peer.endswith("flash-attention"))
    else:
        step = on_pytorch(case, threads, peer.endswith("channels-last"))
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
