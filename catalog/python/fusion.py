"""The residual and the activation that may follow a linear layer or a convolution."""

from collections.abc import Callable

import activation
from support.cases import Array, Dims, coarse
from support.forms import Given, Node, Results, Tensor, nn, torch
from support.job import Call, Job

# The name, the scalars and the algorithm by which `torch.ops.mkldnn` knows an activation.
POST_OPS: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "silu": ("swish", [], ""),
}


def pytorch(y: Tensor, given: Given) -> Results:
    if "residual" in given:
        y = y + given["residual"]
    if given["activation"]:
        y = activation.bound(given["activation"], y, given.get("a"))()
    return {"y": y}


def followed(
    name: str, call: Call, residual: Tensor, function: str | None
) -> dict[str, Call]:
    """A product, then what it does not fuse, in place on its result."""
    steps: dict[str, Callable[[Tensor], Tensor]] = {}
    if residual is not None:
        steps["add_"] = lambda y: y.add_(residual)
    if function is not None:
        steps[f"{function}_"] = getattr(
            torch if function == "relu" else nn, f"{function}_"
        )
    calls = list(steps.values())

    def call_all() -> Tensor:
        y = call()
        for step in calls:
            step(y)
        return y

    return {" + ".join([name, *steps]): call_all if steps else call}


def can_pack(job: Job) -> bool:
    """Whether the operators that `torch.compile` calls on packed weights apply."""
    return job.is_packed and job.element == "f32" and torch._C._has_mkldnn


def onnx(job: Job) -> list[Node]:
    nodes = [Node("Add", [residual]) for residual in job.slots("residual")]
    return nodes + ([activation.node(job.activation, job.a)] if job.activation else [])


def fine(**shapes: Dims) -> dict[str, Array]:
    """Inputs so small that the sums fall where an activation bends."""
    numbered = enumerate(shapes.items(), 1)
    return {key: coarse(dims, i, limit=1, steps=4) for i, (key, dims) in numbered}
