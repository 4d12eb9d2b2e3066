"""The choice by a mask between two tensors. Python itself has a module named `select`."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, coarse, vector
from support.forms import Given, Node, Results, torch
from support.job import Job, Variants
from support.timing import Tensors, autograd, named

NAMES = ("select",)
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    return {"y": torch.where(given["mask"] != 0, given["x0"], given["x1"])}


def timed(job: Job, tensors: Tensors) -> Variants:
    if not job.is_backward:
        return named(partial(torch.where, *tensors.inputs, out=tensors["y"]))
    # The gradients stand in for the choices, of which the pass needs only the dims.
    choose = partial(torch.where, tensors["mask"])
    return tensors.allocating(autograd(choose, tensors.outputs, tensors["dy"]))


def onnx(job: Job) -> list[Node]:
    return [Node("Where", job.inputs)]


def cases() -> Iterator[Case]:
    table: list[tuple[str, Dims, Dims, Dims]] = [
        ("equal_dims", [2, 5], [2, 5], [2, 5]),
        ("filled", [4], [3, 4], []),
        ("all_broadcast", [2, 1, 1], [3, 1], [4]),
        ("only_the_mask_is_whole", [2, 3], [], [3]),
        ("scalars", [], [], []),
        ("empty", [0, 3], [3], [0, 1]),
    ]
    for name, dims, a, b in table:
        mask = Array(dims, [float(x > 0) for x in coarse(dims, 4).values])
        yield Case("select", name, {"mask": mask, "x0": a, "x1": b})
    choices = {"x0": vector(NAN, INF, 1, 2), "x1": vector(3, 4, -INF, NAN)}
    yield Case("select", "non_finite", {"mask": vector(1, 0, 0, 1), **choices})
