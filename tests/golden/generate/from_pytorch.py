"""Writes pytorch.txt, the results in f64, and pytorch-errors.txt, PyTorch's own error in f32."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from cases import DATA, Array, Case, number, pytorch_cases, uniform, write
from torch import Tensor
from torch.nn import functional

VERSIONS = f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})"

ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "log_sigmoid": functional.logsigmoid,
    "tanh": torch.tanh,
    "softplus": functional.softplus,
    "mish": functional.mish,
    "silu": functional.silu,
}
ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
}


def softmax(case: Case, given: dict[str, Tensor]) -> Tensor:
    axis, is_log = int(case.parameters["axis"]), case.operator == "log_softmax"
    x, keep = given["x"] / case.parameters["temperature"], given.get("mask")
    function = torch.log_softmax if is_log else torch.softmax
    if "lengths" in given:
        keep = torch.ones_like(x).cumsum(axis) <= given["lengths"].unsqueeze(axis)
    if "temperatures" in given:
        x = x / given["temperatures"].unsqueeze(axis)
    if "bias" in given:
        x = x + given["bias"]
    if "causal" in case.parameters:
        past = torch.ones_like(x).tril(int(case.parameters["causal"]))
        keep = past if keep is None else past * keep
    if keep is None:
        return function(x, axis)
    y = function(x.masked_fill(keep == 0, -math.inf), axis)
    # Keeps the dy of masked places out of the gradient.
    return torch.where(keep == 0, y.detach(), y)


def forward(case: Case, given: dict[str, Tensor]) -> list[Tensor]:
    xs = [given[name] for name in case.family("x")]
    axis = int(case.parameters.get("axis", 0))
    match case.operator:
        case "softmax" | "log_softmax":
            return [softmax(case, given)]
        case "prelu" if given["slope"].shape == xs[0].shape:
            # PyTorch has slopes per channel only, so each element becomes a channel.
            y = functional.prelu(xs[0].reshape(1, -1), given["slope"].flatten())
            return [y.reshape(xs[0].shape)]
        case "prelu":
            return [functional.prelu(xs[0], given["slope"])]
        case "concat":
            return [torch.cat(xs, axis)]
        case "stack":
            return [torch.stack(xs, axis)]
        case "split":
            lengths = [given[name].shape[axis] for name in case.family("dy")]
            return list(torch.split(xs[0], lengths, axis))
        case "sum":
            return [sum(xs[1:], xs[0])]
        case "cross_entropy":
            loss = functional.cross_entropy(
                xs[0],
                given["labels"].long(),
                reduction=("none", "mean", "sum")[int(case.parameters["reduction"])],
                ignore_index=int(case.parameters["ignored"]),
                label_smoothing=case.parameters["smoothing"],
            )
            return [loss]
        case name if name in ARITHMETIC:
            return [ARITHMETIC[name](*xs)]
        case name:
            return [ACTIVATIONS[name](xs[0], *case.parameters.values())]


def tensors(case: Case, dtype: torch.dtype) -> dict[str, Tensor]:
    return {
        name: torch.tensor(array.values, dtype=dtype).reshape(array.dims)
        for name, array in case.inputs.items()
    }


def run(case: Case, dtype: torch.dtype) -> dict[str, Tensor]:
    given = tensors(case, dtype)
    sources, dys = case.family("x") + case.family("slope"), case.family("dy")
    leaves = [given[name].requires_grad_() for name in sources]
    ys = forward(case, given)
    gradients = torch.autograd.grad(ys, leaves, [given[name] for name in dys])
    names = [name[1:] for name in dys] + [f"d{name}" for name in sources]
    return {name: t.detach() for name, t in zip(names, [*ys, *gradients], strict=True)}


def in_f64(case: Case) -> dict[str, Array]:
    results = run(case, torch.float64).items()
    return {name: Array(list(t.shape), t.flatten().tolist()) for name, t in results}


def accuracy_cases() -> Iterator[Case]:
    """Cases whose inputs `accuracy.rs` makes again from their dims and `scale`."""

    def drawn(dims: list[int], seed: int, scale: float = 1) -> Array:
        return Array(dims, [scale * u for u in islice(uniform(seed), math.prod(dims))])

    def case(operator: str, dims: list[int], scale: float, **parameters: float) -> Case:
        inputs = {"x": drawn(dims, 1, scale), "dy": drawn(dims, 2)}
        if operator == "prelu":
            inputs["slope"] = drawn(dims[1:2], 3)
        return Case(operator, "drawn", inputs, {"scale": scale, **parameters})

    for operator in ("softmax", "log_softmax"):
        for dims, axis, scale, temperature in [
            ([8192, 2], 1, 8, 1),
            ([2048, 10], 1, 8, 1),
            ([32, 1000], 1, 1, 1),
            ([32, 1000], 1, 8, 1),
            ([32, 1000], 1, 32, 1),
            ([32, 1000], 1, 8, 0.7),
            ([4, 50257], 1, 8, 1),
            ([1, 600000], 1, 8, 1),
            ([2, 21, 1000], 1, 8, 1),
            ([20000, 5], 0, 8, 1),
        ]:
            yield case(operator, dims, scale, axis=axis, temperature=temperature)
    yield case("leaky_relu", [20000], 8, a=0.01)
    yield case("prelu", [4, 16, 2000], 8)
    yield case("prelu", [4000, 16], 8)


def write_errors() -> None:
    lines = [f"# Generated by {VERSIONS}. See ../README.md."]
    for case in accuracy_cases():
        parameters = [
            f"{key}={number(value)}" for key, value in case.parameters.items()
        ]
        dims = case.inputs["x"].dims
        lines += ["", " ".join([case.operator, "x".join(map(str, dims)), *parameters])]
        del case.parameters["scale"]
        exact, rounded = run(case, torch.float64), run(case, torch.float32)
        for name, want in exact.items():
            error = (rounded[name].double() - want).abs()
            # A probability matters however small it is; the other results are sums that may cancel.
            is_relative = (case.operator, name) == ("softmax", "y")
            error /= want.abs() if is_relative else want.abs().max()
            norm = number(want.norm().item())
            lines.append(f"> {name} [2] {error.max().item():.3e} {norm}")
    (DATA / "pytorch-errors.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    write("pytorch.txt", VERSIONS, pytorch_cases(), in_f64)
    write_errors()
