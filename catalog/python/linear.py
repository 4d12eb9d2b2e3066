"""The linear layer."""

import math
from collections.abc import Iterator
from functools import partial

import activation
import fusion
from fusion import POST_OPS, can_pack, fine, followed
from support.cases import NAN, Case, Dims, rows
from support.forms import Given, Node, Results, mkldnn, nn, torch
from support.job import Job, Variants
from support.timing import Tensors, chained, named

NAMES = ("linear",)
DIFFERENTIATED = ("x", "w", "bias")


def pytorch(op: str, given: Given) -> Results:
    return fusion.pytorch(nn.linear(given["x"], given["w"], given.get("bias")), given)


def timed(job: Job, tensors: Tensors) -> Variants:
    x, y, dx, dy, residual = tensors.matrices("x", "y", "dx", "dy", "residual")
    if dx is not None:
        return named(partial(torch.mm, dy, tensors["w"], out=dx))
    if dy is not None:
        to_dw = partial(torch.mm, dy.t(), x, out=tensors["dw"])
        if "dbias" not in tensors:
            return named(to_dw)
        return chained(to_dw, partial(torch.sum, dy, 0, out=tensors["dbias"]))

    w, bias = tensors["w"], tensors.get("bias")
    call = partial(nn.linear, x, w, bias, out=y)
    ways = followed("linear", call, residual, job.activation)
    if not can_pack(job):
        return ways
    packed, fused = mkldnn._reorder_linear_weight(w, len(x)), mkldnn._linear_pointwise
    if residual is None:
        call = partial(fused.default, x, packed, bias, *POST_OPS[job.activation])
        packed_way = named(call)
    else:
        call = partial(fused.binary, x, residual, packed, bias, "add")
        packed_way = followed("_linear_pointwise", call, None, job.activation)
    return {**ways, **tensors.allocating(packed_way)}


def onnx(job: Job) -> list[Node]:
    # Gemm takes only matrices.
    for slot in job.slots("x", "y", "residual"):
        slot.dims = [math.prod(slot.dims[:-1]), slot.dims[-1]]
    product = Node("Gemm", job.slots("x"), job.slots("w", "bias"), transB=1)
    return [product, *fusion.onnx(job)]


def cases() -> Iterator[Case]:
    table: dict[str, tuple[Dims, Dims]] = {
        "rows": ([3, 19], [5, 19]),
        "no_leading_dims": ([4], [3, 4]),
        "one_row": ([1, 4], [3, 4]),
        "sequences": ([2, 3, 4], [3, 4]),
        "rank_6": ([2, 1, 2, 1, 2, 3], [2, 3]),
        "one_output": ([3, 4], [1, 4]),
        "one_input": ([3, 1], [4, 1]),
        "empty_batch": ([0, 4], [3, 4]),
        "empty_sequences": ([2, 0, 4], [3, 4]),
        "no_inputs": ([2, 0], [3, 0]),
        "no_outputs": ([2, 4], [0, 4]),
    }
    for name, (x, w) in table.items():
        yield Case("linear", name, {"x": x, "w": w, "bias": w[:1]})
    yield Case("linear", "no_bias", {"x": [2, 4], "w": [3, 4]})
    yield Case("linear", "vector_weights", {"x": [2, 4], "w": [4]})
    yield Case("linear", "scalar_bias", {"x": [2, 4], "w": [3, 4], "bias": []})
    for name, x, y in [("residual", [2, 2, 4], [2, 2, 3]), ("row_residual", [4], [3])]:
        yield Case("linear", name, {"x": x, "w": [3, 4], "bias": [3], "residual": y})


def forward_cases() -> Iterator[Case]:
    inputs = fine(x=[2, 3], w=[4, 3], bias=[4], residual=[2, 4])
    for name, settings in activation.SETTINGS:
        yield Case(f"linear+{name}", "rows", inputs, **settings)
    no_inputs = fine(x=[2, 0], w=[4, 0], bias=[4], residual=[2, 4])
    yield Case("linear+sigmoid", "no_inputs", no_inputs)
    yield Case("linear+relu", "nan", {"x": rows([NAN], [2]), "w": rows([1])})
