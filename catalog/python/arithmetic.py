"""Arithmetic on two tensors that broadcast."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, coarse, vector
from support.forms import Given, Node, Results, torch
from support.job import Job, Variants
from support.timing import Tensors, autograd, named

PYTORCH_NAMES = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "min": "minimum",
    "max": "maximum",
}
NAMES = tuple(PYTORCH_NAMES)
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    return {"y": getattr(torch, PYTORCH_NAMES[op])(given["x0"], given["x1"])}


def timed(job: Job, tensors: Tensors) -> Variants:
    function = getattr(torch, PYTORCH_NAMES[job.op])
    if not job.is_backward:
        return named(partial(function, *tensors.inputs, out=tensors.outputs[0]))
    (*operands, dy), (da, db) = tensors.inputs, tensors.outputs
    if job.op not in ("add", "subtract"):
        return tensors.allocating(autograd(function, operands, dy))
    is_difference = job.op == "subtract"

    # Autograd would return dy itself, where every other contender writes a gradient.
    def gradients() -> None:
        db.copy_(dy.sum_to_size(db.shape))
        da.copy_(dy.sum_to_size(da.shape))
        if is_difference:
            db.neg_()

    return {"sum_to_size + copy_": gradients}


def onnx(job: Job) -> list[Node]:
    # ONNX names each by its first three letters.
    return [Node(job.op[:3].capitalize(), job.inputs)]


def cases() -> Iterator[Case]:
    def operand(dims: Dims, seed: int) -> Array:
        """Halves with no 0 among them, which often tie."""
        return Array(dims, [x + 0.5 for x in coarse(dims, seed, 2, 1).values])

    special, dy = [NAN, INF, -INF, 0.0, 2.0], coarse([2, 3, 4], 3, 1)
    pairs = {
        "x0": vector(*(x for x in special for _ in special)),
        "x1": vector(*special * len(special)),
        "dy": vector(*[0.5] * len(special) ** 2),
    }
    for op in NAMES:
        for name, a, b in [
            ("equal_dims", [2, 3, 4], [2, 3, 4]),
            ("bias", [2, 3, 4], [4]),
            ("both_broadcast", [3, 1], [2, 1, 4]),
            ("scalar_first", [], [2, 3, 4]),
        ]:
            yield Case(op, name, {"x0": operand(a, 1), "x1": operand(b, 2), "dy": dy})
        yield Case(op, "non_finite", pairs)
