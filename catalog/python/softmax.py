"""Softmax and log softmax, with the masks and the terms of attention."""

from collections.abc import Iterator
from functools import partial

from support.cases import DENORMAL, HUGE, INF, NAN, Array, Case, coarse, rows, vector
from support.forms import Given, Node, Results, Tensor, torch
from support.job import Job, Variants
from support.timing import Bound, Tensors, chained

NAMES = ("softmax", "log_softmax")
DIFFERENTIATED = ("x",)


def bound(op: str, x: Tensor, axis: int) -> Bound:
    return partial(getattr(torch, f"_{op}"), x, axis, False)


def pytorch(op: str, given: Given) -> Results:
    x, axis, keep = given["x"] / given["temperature"], given["axis"], given.get("mask")
    if "lengths" in given:
        keep = torch.ones_like(x).cumsum(axis) <= given["lengths"].unsqueeze(axis)
    if "temperatures" in given:
        x = x / given["temperatures"].unsqueeze(axis)
    if "bias" in given:
        x = x + given["bias"]
    if "causal" in given:
        past = torch.ones_like(x).tril(given["causal"])
        keep = past if keep is None else past * keep
    if keep is None:
        return {"y": bound(op, x, axis)()}
    y = bound(op, x.masked_fill(keep == 0, -INF), axis)()
    # This keeps the dy of masked places out of the gradient.
    return {"y": torch.where(keep == 0, y.detach(), y)}


def timed(job: Job, tensors: Tensors) -> Variants:
    # PyTorch's softmax writes plain tensors only, so it gets the dims in memory's order.
    order = job.inputs[0].memory_order()
    axis, is_scaled = order.index(job.axis), job.temperature != 1
    permuted = [tensor.permute(order) for tensor in tensors.inputs + tensors.outputs]
    if job.is_backward:
        y, dy, dx = permuted
        kernel = getattr(torch, f"_{job.op}_backward_data")
        output = {"grad_input" if job.op == "softmax" else "out": dx}
        scaling = [partial(dx.div_, job.temperature)] if is_scaled else []
        return chained(partial(kernel, dy, y, axis, y.dtype, **output), *scaling)
    x, y = permuted
    scaling = [partial(torch.div, x, job.temperature, out=y)] if is_scaled else []
    return chained(*scaling, partial(bound(job.op, y if is_scaled else x, axis), out=y))


def onnx(job: Job) -> list[Node]:
    kind = "Softmax" if job.op == "softmax" else "LogSoftmax"
    if job.temperature == 1:
        return [Node(kind, job.inputs, axis=job.axis)]
    return [Node("Div", job.inputs, [job.temperature]), Node(kind, axis=job.axis)]


def cases() -> Iterator[Case]:
    cube, plain = coarse([2, 3, 4], 1), [1.0, 2.0, 3.0]
    huge = rows([HUGE, -HUGE, 0], [HUGE, HUGE, 0], [-HUGE] * 3)
    table: list[tuple[str, Array, int, float, dict[str, Array]]] = [
        ("first_axis", cube, 0, 1, {}),
        ("middle_axis", cube, 1, 1, {}),
        ("last_axis", coarse([2, 19], 2), -1, 1, {}),
        ("scalar", Array([], [3.0]), 0, 1, {}),
        ("cold", cube, -1, 0.7, {}),
        ("hot", cube, 1, 8, {}),
        ("mask", cube, -1, 0.7, {"mask": Array([2, 1, 4], [1, 0, 1, 1, 0, 0, 1, 0])}),
        ("lengths", cube, 1, 1, {"lengths": Array([2, 4], [1, 2, 3, 3, 2, 1, 3, 2])}),
        ("masked_nan", rows([NAN, 1, INF, 2]), -1, 1, {"mask": rows([0, 1, 0, 1])}),
        ("all_masked", rows(plain, plain), -1, 1, {"mask": rows([0] * 3, [1] * 3)}),
        ("zero_length", rows(plain, plain), -1, 1, {"lengths": vector(0, 2)}),
        ("nan", rows([1, NAN, 2], plain), -1, 1, {}),
        ("infinity", rows([1, INF, 2], plain), -1, 1, {}),
        ("only_minus_infinity", rows([-INF] * 3, plain), -1, 1, {}),
        ("minus_infinity", rows([1, -INF, 2], [-INF, -INF, 0]), -1, 1, {}),
        ("tiny", rows([0.0, -0.0, DENORMAL, -DENORMAL]), -1, 1, {}),
        ("huge", huge, -1, 1, {}),
        ("huge_cold", huge, -1, 0.5, {}),
        ("huge_hot", huge, -1, 4, {}),
    ]
    for op in NAMES:
        for name, x, axis, temperature, limit in table:
            inputs = {"x": x, **limit, "dy": coarse(x.dims, 3, 1)}
            yield Case(op, name, inputs, axis=axis, temperature=temperature)


def attention_cases() -> Iterator[Case]:
    dims = [2, 3, 5]
    forms = {
        "bias": coarse([1, 3, 5], 4),
        "temperatures": Array([2, 1], [0.5, 3]),
        "lengths": Array([2, 1], [5, 2]),
    }
    hidden = Array([1, 1, 5], [0, -INF, 1, -INF, -INF])
    table: list[tuple[str, dict[str, Array], dict[str, float]]] = [
        ("causal", {}, {"causal": 0}),
        ("bias", {"bias": forms["bias"]}, {}),
        ("bias_of_minus_infinity", {"bias": hidden}, {}),
        ("temperatures", {"temperatures": forms["temperatures"]}, {}),
        ("all_forms", forms, {"causal": 2}),
    ]
    for op in NAMES:
        for name, held, causal in table:
            inputs = {"x": coarse(dims, 1), **held, "dy": coarse(dims, 3, 1)}
            yield Case(op, name, inputs, axis=-1, temperature=2, **causal)
