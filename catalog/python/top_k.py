"""The best elements along an axis: top-k and argmax."""

import math
from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, rows
from support.forms import Given, Node, Results, torch
from support.job import Job, Skip, Variants
from support.timing import Tensors, chained, named

NAMES = ("top_k", "argmax")
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    x, axis = given["x"], given["axis"]
    if op == "argmax":
        return {"y": torch.argmax(x, axis, "keep_dims" in given)}
    y, positions = torch.topk(x, given["k"], axis, largest="smallest" not in given)
    return {"y": y, "positions": positions}


def timed(job: Job, tensors: Tensors) -> Variants:
    if job.is_backward:
        dx, positions, dy = tensors["dx"], tensors["positions"], tensors["dy"]
        return chained(partial(dx.zero_), partial(dx.scatter_, job.axis, positions, dy))
    x, y = tensors["x"], tensors["y"]
    if job.op == "argmax":
        return named(partial(torch.argmax, x, job.axis, True, out=y))
    if job.element != "f32":
        raise Skip("its top_k orders ties freely, and 16 bits have many")
    outputs = y, tensors["positions"]
    return named(partial(torch.topk, x, y.shape[job.axis], job.axis, out=outputs))


def onnx(job: Job) -> list[Node]:
    if job.op == "argmax":
        return [Node("ArgMax", job.inputs, axis=job.axis)]
    k = job.outputs[0].dims[job.axis]
    return [Node("TopK", job.inputs, [[k]], axis=job.axis)]


def distinct(dims: Dims) -> Array:
    """PyTorch's top-k orders ties freely, so no two of these elements are equal."""
    return Array(dims, [(37 * i + 11) % 101 - 50 for i in range(math.prod(dims))])


def cases() -> Iterator[Case]:
    non_finite = rows([1, NAN, INF, -INF, 2], [-INF, 0, 3, INF, NAN])
    for name, x, k, axis in [
        ("rows", distinct([2, 19]), 3, -1),
        ("columns", distinct([5, 2]), 2, 0),
        ("middle_axis", distinct([2, 3, 2]), 1, -2),
        ("whole_axis", distinct([2, 4]), 4, 1),
        ("nothing", distinct([2, 3]), 0, 1),
        ("non_finite", non_finite, 4, 1),
    ]:
        yield Case("top_k", name, {"x": x}, k=k, axis=axis)
        yield Case("top_k", name, {"x": x}, k=k, axis=axis, smallest=1)


def forward_cases() -> Iterator[Case]:
    for name, x, axis in [
        ("rows", distinct([2, 19]), -1),
        ("vector", distinct([5]), 0),
        ("middle_axis", distinct([2, 3, 2]), 1),
        ("ties", rows([2, 2, 2], [1, 3, 3], [-0.0, 0.0, -1]), 1),
        ("non_finite", rows([INF, NAN, NAN], [1, INF, INF], [-INF] * 3), 1),
        ("empty_batch", distinct([0, 3]), 1),
    ]:
        yield Case("argmax", name, {"x": x}, axis=axis)
    yield Case("argmax", "columns", {"x": distinct([3, 2])}, axis=0, keep_dims=1)
