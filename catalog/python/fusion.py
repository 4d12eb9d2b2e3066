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
    "hardswish": ("hardswish", [], ""),
    "hardsigmoid": ("hardsigmoid", [], ""),
    "clip": ("hardtanh", [*activation.RELU6], ""),
}


def pytorch(y: Tensor, given: Given) -> Results:
    if "residual" in given:
        y = y + given["residual"]
    if given["activation"]:
        y = activation.pytorch(given["activation"], {**given, "x": y})["y"]
    return {"y": y}


def followed(
    name: str, call: Call, residual: Tensor, function: str | None
) -> dict[str, Call]:
    """A product, then what it does not fuse, in place on its result."""
    steps: dict[str, Callable[[Tensor], Tensor]] = {}
    if residual is not None:
        steps["add_"] = lambda y: y.add_(residual)
    if function == "clip":
        steps["clamp_"] = lambda y: y.clamp_(*activation.RELU6)
    elif function is not None:
        name_in_place = f"{function}_"
        steps[name_in_place] = getattr(nn, name_in_place, None) or getattr(
            torch, name_in_place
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
    can_fuse = job.activation in POST_OPS
    return can_fuse and job.is_packed and job.element == "f32" and torch._C._has_mkldnn


def onnx(job: Job) -> list[Node]:
    nodes = [Node("Add", [residual]) for residual in job.slots("residual")]
    return nodes + ([activation.node(job.activation, job.a)] if job.activation else [])


def fine(**shapes: Dims) -> dict[str, Array]:
    """Inputs so small that the sums fall where an activation bends."""
    numbered = enumerate(shapes.items(), 1)
    return {key: coarse(dims, i, limit=1, steps=4) for i, (key, dims) in numbered}
