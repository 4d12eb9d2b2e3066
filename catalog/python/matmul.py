"""The product of matrices, with NumPy's broadcasting. The factors are `x` and `w`."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Case, Dims, rows
from support.forms import Given, Node, Results, torch
from support.job import Job, Variants
from support.timing import Tensors, chained, named

NAMES = ("matmul",)
DIFFERENTIATED = ("x", "w")


def pytorch(op: str, given: Given) -> Results:
    return {"y": torch.matmul(given["x"], given["w"])}


def timed(job: Job, tensors: Tensors) -> Variants:
    w, roles = tensors["w"], ("x", "y", "dx", "dy")
    x, y, dx, dy = tensors.matrices(*roles) if w.dim() == 2 else map(tensors.get, roles)
    if not job.is_backward:
        return named(partial(torch.matmul, x, w, out=y))
    to_dx = partial(torch.matmul, dy, w.mT, out=dx)
    to_dw = partial(torch.matmul, torch.transpose(x, -1, -2), dy, out=tensors["dw"])
    return chained(to_dx, to_dw)


def onnx(job: Job) -> list[Node]:
    x, w = job.inputs
    return [Node("MatMul", [x], [w]) if job.is_packed else Node("MatMul", [x, w])]


def cases() -> Iterator[Case]:
    table: dict[str, tuple[Dims, Dims]] = {
        "matrices": ([3, 19], [19, 5]),
        "dot": ([5], [5]),
        "outer": ([3, 1], [1, 4]),
        "vector_matrix": ([3], [3, 4]),
        "matrix_vector": ([4, 3], [3]),
        "vector_batch": ([3], [2, 2, 3, 4]),
        "batch_vector": ([2, 2, 4, 3], [3]),
        "batches": ([2, 3, 4], [2, 4, 2]),
        "batch_matrix": ([2, 3, 2, 4], [4, 3]),
        "matrix_batch": ([2, 4], [3, 4, 3]),
        "both_broadcast": ([2, 1, 2, 3], [3, 3, 2]),
        "inner_broadcast": ([2, 3, 2, 3], [2, 1, 3, 2]),
        "batches_of_one": ([1, 1, 2, 3], [1, 3, 2]),
        "rank_7": ([2, 1, 2, 1, 2, 1, 3], [2, 1, 2, 1, 3, 2]),
        "no_terms": ([2, 0], [0, 3]),
        "no_terms_dot": ([0], [0]),
        "no_terms_batch": ([2, 2, 0], [2, 0, 3]),
        "no_rows": ([0, 3], [3, 2]),
        "no_columns": ([2, 3], [3, 0]),
        "empty_batch": ([0, 2, 3], [3, 2]),
        "broadcast_to_empty": ([1, 2, 3], [0, 3, 2]),
    }
    for name, (x, w) in table.items():
        yield Case("matmul", name, {"x": x, "w": w})
    non_finite = rows([NAN, 1], [INF, 1], [INF, -INF], [1, 2])
    yield Case("matmul", "non_finite", {"x": non_finite, "w": rows([1, 0], [2, -1])})
