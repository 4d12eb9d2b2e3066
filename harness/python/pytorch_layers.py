"""PyTorch's layers: ATen's operators and, for packed weights, those that its compiler calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from job import Allocating, Job, Layer, Variants

aten, mkldnn = torch.ops.aten, torch.ops.mkldnn
nn: Any = torch._C._nn

# By their roles.
Tensors = dict[str, Any]
# Each returns the first output, or all of them.
Ways = dict[str, Callable[[], Any]]

IN_PLACE = {"relu": torch.relu_, "gelu": nn.gelu_, "silu": nn.silu_}
# The name, the scalars and the algorithm of a post-op.
POST_OPS: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "silu": ("swish", [], ""),
}


def prepare(job: Job, layer: Layer, tensors: Tensors) -> Variants:
    family = {
        "matmul": matmul,
        "linear": linear,
        "convolution": convolution,
        "max_pool": pooling,
        "average_pool": pooling,
        "global_average_pool": global_average,
        "batch_norm": batch_norm,
        "layer_norm": layer_norm,
        "rms_norm": rms_norm,
    }.get(job.op, reduce)

    def deliver(call: Callable[[], Any]) -> None:
        results = call()
        results = [results] if torch.is_tensor(results) else results
        results = [result for result in results if result is not None]
        for slot, result in zip(job.outputs, results):
            if slot["role"] == "variance":
                # Its norms keep the inverse of the deviation.
                result = result.float() ** -2 - layer.epsilon
            # The result may be the output itself, which `copy_` refuses.
            tensors[slot["role"]].copy_(result.reshape(slot["dims"]).clone())

    ways = family(job, layer, tensors)
    return {name: Allocating(way, partial(deliver, way)) for name, way in ways.items()}


def followed(
    name: str, call: Callable[[], Any], residual: Any, activation: str | None
) -> Ways:
    """A product, then what it does not fuse, in place on its result."""
    steps: list[tuple[str, Callable[[Any], Any]]] = []
    if residual is not None:
        steps.append(("add_", lambda y: y.add_(residual)))
    if activation is not None:
        steps.append((f"{activation}_", IN_PLACE[activation]))

    def call_all() -> Any:
        y = call()
        for _, step in steps:
            step(y)
        return y

    names = [name, *(step_name for step_name, _ in steps)]
    return {" + ".join(names): call_all if steps else call}


def can_pack(job: Job, layer: Layer) -> bool:
    return layer.is_packed and job.element == "f32" and torch._C._has_mkldnn


def rows(tensors: Tensors, *roles: str) -> list[Any]:
    """Each as one matrix, or None if the pass lacks it."""
    return [tensors[role].flatten(0, -2) if role in tensors else None for role in roles]


def matmul(job: Job, _: Layer, tensors: Tensors) -> Ways:
    w, dw, roles = tensors["w"], tensors.get("dw"), ("x", "y", "dx", "dy")
    batched: list[Any] = list(map(tensors.get, roles))
    x, y, dx, dy = rows(tensors, *roles) if w.dim() == 2 else batched
    if not job.is_backward:
        return {"matmul": partial(torch.matmul, x, w, out=y)}
    to_dx = partial(torch.matmul, dy, w.mT, out=dx)
    to_dw = partial(torch.matmul, torch.transpose(x, -1, -2), dy, out=dw)
    return {"matmul": lambda: (to_dx(), to_dw())}


def linear(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    x, y, dx, dy, residual = rows(tensors, "x", "y", "dx", "dy", "residual")
    if dx is not None:
        return {"mm": partial(torch.mm, dy, tensors["w"], out=dx)}
    if dy is not None:
        to_dw = partial(torch.mm, dy.t(), x, out=tensors["dw"])
        if "d_bias" not in tensors:
            return {"mm": to_dw}
        to_d_bias = partial(torch.sum, dy, 0, out=tensors["d_bias"])
        return {"mm + sum": lambda: (to_dw(), to_d_bias())}

    w, bias = tensors["w"], tensors.get("bias")
    call = partial(nn.linear, x, w, bias, out=y)
    ways = followed("linear", call, residual, layer.activation)
    if not can_pack(job, layer):
        return ways
    packed, fused = mkldnn._reorder_linear_weight(w, len(x)), mkldnn._linear_pointwise
    if residual is None:
        call = partial(fused.default, x, packed, bias, *POST_OPS[layer.activation])
        return ways | {"_linear_pointwise": call}
    call = partial(fused.binary, x, residual, packed, bias, "add")
    return ways | followed("_linear_pointwise", call, None, layer.activation)


def convolution(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    # A gradient stands in for the tensor of which the pass needs only the layout.
    x, w = (tensors[role if role in tensors else f"d{role}"] for role in "xw")
    bias, residual = tensors.get("bias"), tensors.get("residual")
    is_channels_last = "channels-last" in job.formats
    if layer.is_packed and is_channels_last:
        w = w.movedim(1, -1).contiguous().movedim(-1, 1)
    window = layer.stride, layer.padding, layer.dilation, False, [0], layer.groups
    if job.is_backward:
        wanted = [role in tensors for role in ("dx", "dw", "d_bias")]
        gradient, dy = aten.convolution_backward.default, tensors["dy"]
        call = partial(gradient, dy, x, w, [len(w)], *window, wanted)
        return {"convolution_backward": call}

    call = partial(torch.convolution, x, w, bias, *window)
    ways = followed("convolution", call, residual, layer.activation)
    if not (can_pack(job, layer) and is_channels_last and x.dim() == 4):
        return ways
    settings = layer.padding, layer.stride, layer.dilation, layer.groups
    packed = mkldnn._reorder_convolution_weight(w, *settings, x.shape)
    fused = mkldnn._convolution_pointwise
    if residual is None:
        post_op = POST_OPS[layer.activation]
        call = partial(fused.default, x, packed, bias, *settings, *post_op)
        return ways | {"_convolution_pointwise": call}
    # After a sum it fuses only relu.
    relu, rest = (
        ("relu", None) if layer.activation == "relu" else (None, layer.activation)
    )
    post_ops: list[object] = ["add", None, relu, [], None]
    call = partial(fused.binary, x, residual, packed, bias, *settings, *post_ops)
    return ways | followed("_convolution_pointwise", call, None, rest)


def pooling(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    window = [layer.kernel, layer.stride, layer.padding]
    if len(layer.kernel) == 1:
        # Its gradients start at two spatial axes.
        tensors = {role: tensor.unsqueeze(2) for role, tensor in tensors.items()}
        window = [[size, *sizes] for size, sizes in zip((1, 1, 0), window)]
    is_max = job.op == "max_pool"
    name = f"{'max' if is_max else 'avg'}_pool{len(window[0])}d"
    if not job.is_backward:
        forward = getattr(torch if is_max else nn, name)
        return {name: partial(forward, tensors["x"], *window)}
    dx, dy = tensors["dx"], tensors["dy"]
    if is_max:
        name += "_with_indices"
        _, indices = getattr(aten, name)(tensors["x"], *window)
        settings = [tensors["x"], *window, [1], False, indices]
    else:
        settings = [torch.empty_like(dx), *window, False, True, None]
    gradient = getattr(aten, f"{name}_backward").default
    return {f"{name}_backward": partial(gradient, dy, *settings)}


def global_average(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    """Its adaptive pooling to one position is a mean."""
    if job.is_backward:
        dx, dy = tensors["dx"], tensors["dy"]
        taps = dx.numel() // dy.numel()
        return {"div": partial(torch.div, dy.expand_as(dx), taps, out=dx)}
    x, y = tensors["x"], tensors["y"]
    mean = partial(torch.mean, x, list(range(2, x.dim())), True, out=y)
    return {"mean": mean} | pooling(job, layer, tensors)


def inverse_deviation(layer: Layer, tensors: Tensors) -> Any:
    return (tensors["variance"] + layer.epsilon).rsqrt()


def batch_norm(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    x, scale = tensors["x"], tensors["scale"]
    if job.is_backward:
        saved = tensors["mean"], inverse_deviation(layer, tensors)
        gradient = aten.native_batch_norm_backward.default
        arguments = tensors["dy"], x, scale, None, None, *saved, True, layer.epsilon
        return {"native_batch_norm_backward": partial(gradient, *arguments, [True] * 3)}
    mean, variance = (
        (None, None) if layer.is_training else (tensors["mean"], tensors["variance"])
    )
    inputs = x, scale, tensors["shift"], mean, variance
    call = partial(
        torch.native_batch_norm, *inputs, layer.is_training, 0, layer.epsilon
    )
    out = tensors["y"], scale.new_empty(0), scale.new_empty(0)
    return {"native_batch_norm": call, "native_batch_norm.out": partial(call, out=out)}


def layer_norm(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    x, scale = tensors["x"], tensors["scale"]
    if not job.is_backward:
        arguments = x, scale.shape, scale, tensors["shift"], layer.epsilon
        return {"native_layer_norm": partial(torch.native_layer_norm, *arguments)}
    saved = tensors["mean"], inverse_deviation(layer, tensors)
    gradient = partial(aten.native_layer_norm_backward.default, tensors["dy"], x)
    call = partial(gradient, scale.shape, *saved, scale, tensors["d_shift"], [True] * 3)
    return {"native_layer_norm_backward": call}


def rms_norm(job: Job, layer: Layer, tensors: Tensors) -> Ways:
    x, scale = tensors["x"], tensors["scale"].to(tensors["x"].dtype)
    call = partial(torch._fused_rms_norm, x, scale.shape, scale, layer.epsilon)
    if not job.is_backward:
        return {"_fused_rms_norm": call}
    # On the CPU, no operator has this gradient.
    leaves = x.requires_grad_(), scale.requires_grad_()
    with torch.enable_grad():
        y, _ = call()
    gradient = partial(torch.autograd.grad, y, leaves, tensors["dy"], retain_graph=True)
    return {"autograd": gradient}


def reduce(job: Job, _: Layer, tensors: Tensors) -> Ways:
    name = {"reduce_sum": "sum", "reduce_mean": "mean", "reduce_max": "amax"}[job.op]
    if not job.is_backward:
        x, y = tensors["x"], tensors["y"]
        return {name: partial(getattr(torch, name), x, job.axis, True, out=y)}
    dx, dy = tensors["dx"], tensors["dy"]
    if name == "sum":
        return {"copy_": partial(dx.copy_, dy)}
    if name == "mean":
        terms = dx.shape[job.axis]
        return {"div": partial(torch.div, dy.expand_as(dx), terms, out=dx)}
    x = tensors["x"].requires_grad_()
    with torch.enable_grad():
        y = torch.amax(x, job.axis, True)
    return {"autograd": partial(torch.autograd.grad, y, x, dy, retain_graph=True)}
