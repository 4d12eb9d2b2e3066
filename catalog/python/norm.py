"""Batch, layer, RMS, group and instance norm."""

from collections.abc import Iterator
from functools import partial

from support.cases import NAN, Array, Case, Dims, coarse, rows, vector
from support.forms import Given, Node, Results, Tensor, aten, functional, torch
from support.job import Call, Job, Variants
from support.timing import Bound, Tensors, autograd, named

ONNX_NAMES = {
    "batch_norm": "BatchNormalization",
    "layer_norm": "LayerNormalization",
    "rms_norm": "SimplifiedLayerNormalization",
    "group_norm": "GroupNormalization",
    "instance_norm": "InstanceNormalization",
}
NAMES = (*ONNX_NAMES, "frozen_batch_norm")
DIFFERENTIATED = ("x", "scale", "shift")


def pytorch(op: str, given: Given) -> Results:
    x, scale, shift = given["x"], given.get("scale"), given.get("shift")
    epsilon, axes = given["epsilon"], list(range(-given.get("last_axes", 1), 0))
    match op:
        case "rms_norm":
            y = functional.rms_norm(x, x.shape[axes[0] :], scale, epsilon)
            return {"y": y, "mean_square": x.square().mean(axes)}
        case "layer_norm":
            y = functional.layer_norm(x, x.shape[axes[0] :], scale, shift, epsilon)
        case "group_norm" | "instance_norm":
            groups = given.get("groups", x.shape[1])
            # Unlike `functional`, this takes a group of one element.
            y = torch.group_norm(x, groups, scale, shift, epsilon)
            x, axes = x.reshape(len(x), groups, x.shape[1:].numel() // groups), [2]
        case "batch_norm":
            y = functional.batch_norm(x, None, None, scale, shift, True, eps=epsilon)
            axes = [0, *range(2, x.dim())]
        case _:
            running = given["mean"], given["variance"]
            return {"y": functional.batch_norm(x, *running, scale, shift, eps=epsilon)}
    return {"y": y, "mean": x.mean(axes), "variance": x.var(axes, correction=0)}


def timed(job: Job, tensors: Tensors) -> Variants:
    ways = {"batch_norm": batch_norm, "layer_norm": layer_norm, "rms_norm": rms_norm}
    return tensors.allocating(ways.get(job.op, group_norm)(job, tensors))


def saved(job: Job, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """The mean and the inverse of the deviation, which PyTorch's gradients take."""
    return tensors["mean"], (tensors["variance"] + job.epsilon).rsqrt()


def batch_norm(job: Job, tensors: Tensors) -> dict[str, Call]:
    x, scale = tensors["x"], tensors["scale"]
    if job.is_backward:
        gradient = aten.native_batch_norm_backward.default
        arguments = tensors["dy"], x, scale, None, None, *saved(job, tensors)
        return named(partial(gradient, *arguments, True, job.epsilon, [True] * 3))
    running = (
        (None, None) if job.is_training else (tensors["mean"], tensors["variance"])
    )
    inputs = x, scale, tensors["shift"], *running
    call = partial(torch.native_batch_norm, *inputs, job.is_training, 0, job.epsilon)
    out = tensors["y"], scale.new_empty(0), scale.new_empty(0)
    return {"native_batch_norm": call, "native_batch_norm.out": partial(call, out=out)}


def layer_norm(job: Job, tensors: Tensors) -> dict[str, Call]:
    x, scale = tensors["x"], tensors["scale"]
    if not job.is_backward:
        arguments = x, scale.shape, scale, tensors["shift"], job.epsilon
        return named(partial(torch.native_layer_norm, *arguments))
    gradient = partial(aten.native_layer_norm_backward.default, tensors["dy"], x)
    held = scale.shape, *saved(job, tensors), scale, tensors["dshift"]
    return named(partial(gradient, *held, [True] * 3))


def rms_norm(job: Job, tensors: Tensors) -> dict[str, Call]:
    def bound(x: Tensor, scale: Tensor) -> Bound:
        return partial(torch._fused_rms_norm, x, scale.shape, scale, job.epsilon)

    sources = tensors["x"], tensors["scale"].to(tensors["x"].dtype)
    if not job.is_backward:
        return named(bound(*sources))
    return autograd(lambda *leaves: bound(*leaves)()[0], sources, tensors["dy"])


def group_norm(job: Job, tensors: Tensors) -> dict[str, Call]:
    x, scale = tensors["x"], tensors["scale"]
    groups = job.groups if job.op == "group_norm" else x.shape[1]
    sizes = *x.shape[:2], x.shape[2:].numel(), groups
    if not job.is_backward:
        arguments = x, scale, tensors["shift"], *sizes, job.epsilon
        return named(partial(torch.native_group_norm, *arguments))
    gradient = partial(aten.native_group_norm_backward.default, tensors["dy"], x)
    return named(partial(gradient, *saved(job, tensors), scale, *sizes, [True] * 3))


def onnx(job: Job) -> list[Node]:
    held = job.slots("scale", "shift", "mean", "variance")
    node = Node(ONNX_NAMES[job.op], job.slots("x"), held, epsilon=job.epsilon)
    if job.op == "group_norm":
        node.attributes["num_groups"] = job.groups
    return [node]


def cases() -> Iterator[Case]:
    def norm(op: str, name: str, x: Dims | Array, held: str, axes: int = 1) -> Case:
        dims = x.dims if isinstance(x, Array) else x
        own = dims[-axes:] if op in ("layer_norm", "rms_norm") else dims[1:2]
        tensors: dict[str, Dims | Array] = {"x": x}
        for seed, key in enumerate(held.split(), 2):
            tensors[key] = coarse(own, seed, limit=2, steps=4)
        if op == "frozen_batch_norm":
            tensors["mean"] = own
            tensors["variance"] = vector(*((i + 1) * 2.5 for i in range(own[0])))
        # The large epsilon shows whether it is added under the root.
        made = Case(op, name, tensors, epsilon=1e-5 if held else 0.5)
        if axes > 1:
            made.settings["last_axes"] = axes
        if op == "group_norm":
            made.settings["groups"] = 2
        return made

    both = "scale shift"
    for op in ("batch_norm", "frozen_batch_norm"):
        for x in ([4, 9], [2, 3, 3], [2, 2, 2, 3], [1, 2, 2, 2, 3], [2, 2, 1, 2, 1, 2]):
            yield norm(op, f"rank_{len(x)}", x, both)
        yield norm(op, "one_channel", [3, 1, 2], both)
        yield norm(op, "one_position", [4, 2, 1, 1], both)
        yield norm(op, "empty_batch", [0, 2, 3], both)
        yield norm(op, "empty_images", [2, 2, 0], both)
        yield norm(op, "no_channels", [2, 0, 3], "")
        yield norm(op, "non_finite", rows([1, NAN, 2], [4, 1, 3], [0, 2, 7]), both)
        for held in ("", "scale", "shift"):
            yield norm(op, f"with_{held or 'neither'}", [3, 2, 2], held)
    yield norm("frozen_batch_norm", "one_value", [1, 3], both)
    yield norm("batch_norm", "far_from_zero", rows([1001], [1002], [1005], [1000]), "")
    yield norm("batch_norm", "constant", rows([3], [3], [3], [3]), "")

    for op, held in [("layer_norm", both), ("rms_norm", "scale")]:
        yield norm(op, "rows", [2, 19], held)
        yield norm(op, "vector", [5], held)
        yield norm(op, "rank_6", [2, 1, 2, 1, 1, 4], held)
        yield norm(op, "two_axes", [2, 2, 2, 3], held, axes=2)
        yield norm(op, "three_axes", [2, 2, 1, 3], held, axes=3)
        yield norm(op, "all_axes", [2, 3], held, axes=2)
        yield norm(op, "with_neither", [2, 4], "")
        yield norm(op, "one_feature", [3, 1], "")
        yield norm(op, "constant", rows([0] * 4, [3] * 4), "")
        yield norm(op, "far_from_zero", rows([1001, 1002, 1005, 1000]), "")
        yield norm(op, "non_finite", rows([1, NAN, 2], [4, 1, 3]), held)
        yield norm(op, "empty_batch", [0, 4], held)
        yield norm(op, "no_features", [2, 0], held)
    for held in ("scale", "shift"):
        yield norm("layer_norm", f"with_{held}", [2, 4], held)

    for x in ([2, 6], [2, 4, 3], [1, 4, 2, 3], [1, 2, 2, 1, 2, 2]):
        yield norm("group_norm", f"rank_{len(x)}", x, both)
    for op in ("group_norm", "instance_norm"):
        yield norm(op, "images", [2, 4, 2, 2], both)
        yield norm(op, "empty_batch", [0, 4, 3], both)
        yield norm(op, "non_finite", Array([1, 2, 3], [1, NAN, 2, 4, 1, 3]), both)
        yield norm(op, "far_from_zero", Array([1, 2, 2], [1001, 1002, 1005, 1000]), "")
        for held in ("", "scale"):
            yield norm(op, f"with_{held or 'neither'}", [1, 4, 3], held)
