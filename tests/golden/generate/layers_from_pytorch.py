"""Writes pytorch-layers.txt, the results of the layers in f64."""

from __future__ import annotations

from collections.abc import Callable

import torch
from cases import Array, Case, coarse, write
from from_pytorch import ACTIVATIONS, VERSIONS, tensors
from layer_cases import cases_with_gradients, forward_cases, integers
from torch import Tensor
from torch.nn import functional

DIFFERENTIATED = ("x", "w", "bias", "scale", "shift")
REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
}


def named(name: str) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, name)
    return function


def lists(case: Case, *names: str) -> dict[str, list[int]]:
    given = [name for name in names if name in case.inputs]
    return {name: [int(value) for value in case.inputs[name].values] for name in given}


def convolution(case: Case, given: dict[str, Tensor]) -> Tensor:
    function = named(f"conv{given['w'].dim() - 2}d")
    settings: dict[str, object] = {**lists(case, "stride", "padding", "dilation")}
    if "end_padding" in given:
        settings["padding"] = "same"
    groups = int(case.parameters.get("groups", 1))
    return function(
        given["x"], given["w"], given.get("bias"), groups=groups, **settings
    )


def pooling(case: Case, x: Tensor) -> Tensor:
    kind = "max" if case.operator == "max_pool" else "avg"
    if "kernel" not in case.inputs:
        return named(f"adaptive_{kind}_pool{x.dim() - 2}d")(x, 1)
    kernel = lists(case, "kernel")["kernel"]
    settings: dict[str, object] = {**lists(case, "stride", "padding", "dilation")}
    settings["ceil_mode"] = "ceil_mode" in case.parameters
    if "exclude_padding" in case.parameters:
        settings["count_include_pad"] = False
    return named(f"{kind}_pool{len(kernel)}d")(x, kernel, **settings)


def norm(case: Case, given: dict[str, Tensor]) -> dict[str, Tensor]:
    x, scale, shift = given["x"], given.get("scale"), given.get("shift")
    epsilon = case.parameters["epsilon"]
    axes = list(range(-int(case.parameters.get("last_axes", 1)), 0))
    match case.operator:
        case "rms_norm":
            y = functional.rms_norm(x, x.shape[axes[0] :], scale, epsilon)
            return {"y": y, "mean_square": x.square().mean(axes)}
        case "layer_norm":
            y = functional.layer_norm(x, x.shape[axes[0] :], scale, shift, epsilon)
        case "batch_norm":
            y = functional.batch_norm(x, None, None, scale, shift, True, eps=epsilon)
            axes = [0, *range(2, x.dim())]
        case _:
            statistics = given["mean"], given["variance"]
            return {
                "y": functional.batch_norm(x, *statistics, scale, shift, eps=epsilon)
            }
    return {"y": y, "mean": x.mean(axes), "variance": x.var(axes, correction=0)}


def forward(case: Case, given: dict[str, Tensor]) -> dict[str, Tensor]:
    operator, _, activation = case.operator.partition("+")
    x = given["x"]
    if operator.endswith("norm"):
        return norm(case, given)
    match operator:
        case "matmul":
            y = x @ given["w"]
        case "linear":
            y = functional.linear(x, given["w"], given.get("bias"))
        case "convolution":
            y = convolution(case, given)
        case "max_pool" | "average_pool":
            y = pooling(case, x)
        case _:
            reduce = REDUCTIONS[operator.removeprefix("reduce_")]
            y = reduce(x, lists(case, "axes")["axes"], "keep_dims" in case.parameters)
    if "residual" in given:
        y = y + given["residual"]
    if activation:
        slope = [case.parameters["a"]] if "a" in case.parameters else []
        y = ACTIVATIONS[activation](y, *slope)
    return {"y": y}


def with_dy(case: Case) -> Case:
    dims = list(forward(case, tensors(case, torch.float64))["y"].shape)
    # The gradient of a norm cancels, so its terms stay near 1.
    is_norm = case.operator.endswith("norm")
    case.inputs["dy"] = (
        coarse(dims, 9, limit=1, steps=4) if is_norm else integers(dims, 9)
    )
    return case


def results(case: Case) -> dict[str, Array]:
    given = tensors(case, torch.float64)
    leaves = {
        name: given[name].requires_grad_() for name in DIFFERENTIATED if name in given
    }
    found = forward(case, given)
    if "dy" in given:
        gradients = torch.autograd.grad(found["y"], leaves, given["dy"])
        found |= {f"d{name}": gradient for name, gradient in gradients.items()}
    # No layer runs in f64, and nine digits are more than f32 has.
    return {
        name: Array(list(t.shape), [float(f"{x:.9g}") for x in t.flatten().tolist()])
        for name, t in found.items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = [*map(with_dy, cases_with_gradients()), *forward_cases()]
    write("pytorch-layers.txt", VERSIONS, cases, results)
