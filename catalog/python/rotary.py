"""Rotary embeddings. PyTorch has no such operator, so these are the forms of its models."""

from collections.abc import Iterator
from functools import partial

from support.cases import Case, Dims, coarse
from support.forms import Given, Node, Results, Tensor, torch
from support.job import Job, Skip, Variants
from support.timing import Tensors, named

NAMES = ("rotary", "rotary_interleaved")
DIFFERENTIATED = ("x",)


def by_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    halves = first * cos - second * sin, second * cos + first * sin
    return torch.cat(halves, -1).to(x.dtype)


def as_complex(x: Tensor, turns: Tensor) -> Tensor:
    pairs = x.to(turns.real.dtype).contiguous().unflatten(-1, (-1, 2))
    return (
        torch.view_as_real(torch.view_as_complex(pairs) * turns).flatten(-2).to(x.dtype)
    )


def turning(op: str, x: Tensor, cos: Tensor, sin: Tensor) -> partial[Tensor]:
    if op == "rotary":
        return partial(by_halves, x, cos, sin)
    return partial(as_complex, x, torch.complex(cos, sin))


def pytorch(op: str, given: Given) -> Results:
    x, turned = given["x"], 2 * given["cos"].shape[-1]
    y = turning(op, x[..., :turned], given["cos"], given["sin"])()
    return {"y": torch.cat([y, x[..., turned:]], -1)}


def timed(job: Job, tensors: Tensors) -> Variants:
    sin = -tensors["sin"] if job.is_backward else tensors["sin"]
    call = turning(job.op, tensors.inputs[0], tensors["cos"], sin)
    return tensors.allocating(named(call))


def onnx(job: Job) -> list[Node]:
    raise Skip("no rotary embedding in this operator set")


def cases() -> Iterator[Case]:
    table: dict[str, tuple[Dims, Dims]] = {
        "heads": ([2, 3, 4], [3, 2]),
        "long_row": ([1, 38], [1, 19]),
        "part_of_a_row": ([2, 7], [2, 2]),
        "tables_of_a_batch": ([2, 2, 2, 4], [2, 1, 2, 2]),
    }
    for op in NAMES:
        for name, (x, tables) in table.items():
            cos, sin = (coarse(tables, seed, limit=1, steps=8) for seed in (2, 3))
            yield Case(op, name, {"x": x, "cos": cos, "sin": sin})
