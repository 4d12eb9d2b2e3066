"""The lookup of rows in a table, which is x."""

from collections.abc import Iterator
from functools import partial

from support.cases import Array, Case, rows, vector
from support.forms import Given, Node, Results, aten, functional, torch
from support.job import Job, Variants
from support.timing import Tensors, named

NAMES = ("embedding",)
DIFFERENTIATED = ("x",)
NO_PADDING_ROW = -1


def pytorch(op: str, given: Given) -> Results:
    return {"y": functional.embedding(given["positions"].long(), given["x"])}


def timed(job: Job, tensors: Tensors) -> Variants:
    positions = tensors["positions"].flatten()
    y, dy = tensors.matrices("y", "dy")
    if not job.is_backward:
        return named(partial(torch.index_select, tensors["x"], 0, positions, out=y))
    dx, gradient = tensors["dx"], aten.embedding_dense_backward.default
    call = partial(gradient, dy, positions, len(dx), NO_PADDING_ROW, False)
    return tensors.allocating(named(call))


def onnx(job: Job) -> list[Node]:
    return [Node("Gather", job.slots("x", "positions"))]


def cases() -> Iterator[Case]:
    for name, table, positions in [
        ("tokens", [3, 19], vector(2, 0)),
        ("repeats", [4, 2], rows([3, 1, 3], [3, 0, 1])),
        ("scalar", [3, 2], Array([], [1])),
        ("no_tokens", [3, 2], Array([2, 0], [])),
    ]:
        yield Case("embedding", name, {"x": table, "positions": positions})
