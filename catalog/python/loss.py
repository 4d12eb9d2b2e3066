"""Cross-entropy, from logits and labels."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, Array, Case, coarse, rows, vector
from support.forms import Given, Node, Results, aten, functional, torch
from support.job import Allocating, Job, Skip, Variants
from support.timing import Tensors, chained

NAMES = ("cross_entropy",)
DIFFERENTIATED = ("x",)
# The golden files and ATen both give a reduction by its place here.
REDUCTIONS = ["none", "mean", "sum"]
IGNORED_LABEL = -100


def pytorch(op: str, given: Given) -> Results:
    loss = functional.cross_entropy(
        given["x"],
        given["labels"].long(),
        given.get("weights"),
        reduction=REDUCTIONS[given["reduction"]],
        ignore_index=given["ignored"],
        label_smoothing=given["smoothing"],
    )
    return {"y": loss}


def timed(job: Job, tensors: Tensors) -> Variants:
    """The operators that `cross_entropy` and its gradient call, on buffers made beforehand."""
    x, labels = tensors.inputs[:2]
    if x.dim() not in (2, 4) or job.axis != 1:
        raise Skip("cross_entropy on rows of a matrix or channels of images only")
    logs, d_logs, count = x.new_empty(x.shape), x.new_empty(x.shape), x.new_empty(())
    loss = x.new_empty(()) if job.is_backward else tensors.outputs[-1].view(())
    settings = (
        logs,
        labels,
        tensors.get("weights"),
        REDUCTIONS.index("mean"),
        IGNORED_LABEL,
    )
    to_logs = partial(torch._log_softmax, x, 1, False, out=logs)
    name = "nll_loss" if x.dim() == 2 else "nll_loss2d"
    pick = getattr(aten, f"{name}_forward").output
    spread = getattr(aten, f"{name}_backward").grad_input
    to_loss = partial(pick, *settings, output=loss, total_weight=count)
    if not (job.is_backward or job.is_training):
        return chained(to_logs, to_loss)
    d_loss = tensors.inputs[2].view(()) if job.is_backward else x.new_ones(())
    to_d_logs = partial(spread, d_loss, *settings, count, grad_input=d_logs)
    gradient, dx = torch._log_softmax_backward_data, tensors.outputs[0]
    # PyTorch's gradient is row-major, whatever the layout of x.
    rows = dx if dx.is_contiguous() else x.new_empty(x.shape)
    to_dx = partial(gradient, d_logs, logs, 1, x.dtype, out=rows)
    ways = chained(to_logs, to_loss, to_d_logs, to_dx)
    if rows is dx:
        return ways
    return {key: Allocating(way, partial(dx.copy_, rows)) for key, way in ways.items()}


def onnx(job: Job) -> list[Node]:
    raise Skip("no kernel for cross_entropy")


def cases() -> Iterator[Case]:
    for name, dims, ignored, smoothing in [
        ("plain", [6, 5], IGNORED_LABEL, 0),
        ("smoothed", [6, 19], IGNORED_LABEL, 0.1),
        ("image", [2, 5, 3], 1, 0.25),
    ]:
        x, lanes = coarse(dims, 1), [dims[0], *dims[2:]]
        labels = Array(lanes, [2, ignored, 0, 4, 1, 1])
        own = {"ignored": ignored, "smoothing": smoothing}
        for index, reduction in enumerate(REDUCTIONS):
            dy = coarse(lanes if reduction == "none" else [], 3, 1)
            inputs = {"x": x, "labels": labels, "dy": dy}
            yield Case("cross_entropy", name, inputs, axis=1, reduction=index, **own)
            weights = Array([dims[1]], [(3 * i % 5) / 4 for i in range(dims[1])])
            inputs["weights"] = weights
            yield Case(
                "cross_entropy",
                f"{name}_weighted",
                inputs,
                axis=1,
                reduction=index,
                **own,
            )

    odd_ones: list[tuple[str, Array, Array]] = [
        ("weightless_labels", coarse([2, 3], 1), vector(0, 0, 2)),
        ("impossible_class", rows([1, 2, -INF], [0, 3, -INF]), vector(0.5, 2, 0)),
    ]
    for name, x, weights in odd_ones:
        for index, reduction in enumerate(REDUCTIONS):
            dy = coarse([2] if reduction == "none" else [], 3, 1)
            inputs = {"x": x, "labels": vector(0, 1), "weights": weights, "dy": dy}
            own = {"ignored": IGNORED_LABEL, "smoothing": 0}
            yield Case("cross_entropy", name, inputs, axis=1, reduction=index, **own)
