"""The activations. `a` is the slope of leaky_relu and the alpha of elu.

Clip takes `min` and `max`, by default 0 and 6.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from support.cases import INF, NAN, SPECIAL_VALUES, Case, vector
from support.forms import Given, Node, Results, Tensor, aten, nn, torch
from support.job import Job, Skip, Slot, Variants
from support.timing import Bound, Tensors, chained, named

# Each activation, with the settings that its golden cases take.
SETTINGS: list[tuple[str, dict[str, float]]] = [
    *((name, {}) for name in ("relu", "selu", "gelu", "gelu_tanh", "sigmoid")),
    *((name, {}) for name in ("log_sigmoid", "tanh", "softplus", "mish", "silu")),
    *(("leaky_relu", {"a": a}) for a in (0.25, -0.5, 2.0)),
    *(("elu", {"a": a}) for a in (1.0, -0.5)),
]
# These need the feature `layers`, and MXNet's cases leave them out.
FURTHER: list[tuple[str, dict[str, float]]] = [
    *((name, {}) for name in ("hardswish", "hardsigmoid", "exp", "log", "sqrt", "abs")),
    ("clip", {"min": -0.75, "max": 3.0}),
    ("clip", {"min": 0.0, "max": INF}),
]
NAMES = tuple(name for name, _ in SETTINGS + FURTHER)
RELU6 = (0.0, 6.0)
DIFFERENTIATED = ("x",)
SELU = (1.6732632423543772, 1.0507009873554805)


def bound(op: str, x: Tensor, a: float | None) -> Bound:
    match op:
        case "relu" | "sigmoid" | "tanh" | "exp" | "log" | "sqrt" | "abs":
            return partial(getattr(torch, op), x)
        case "leaky_relu" | "elu":
            return partial(getattr(nn, op), x, a)
        case "clip":
            return partial(torch.clamp, x, *RELU6)
        case "selu":
            return partial(nn.elu, x, *SELU)
        case "gelu_tanh":
            return partial(nn.gelu, x, approximate="tanh")
    return partial(getattr(nn, op), x)


def pytorch(op: str, given: Given) -> Results:
    if op == "clip" and "min" in given:
        return {"y": torch.clamp(given["x"], given["min"], given["max"])}
    y = bound(op, given["x"], given.get("a"))()
    if op == "hardsigmoid" and y.requires_grad:
        # Its gradient multiplies by the f32 nearest to 1/6 even in f64, which this takes back.
        y.register_hook(lambda dy: dy / (6 * torch.tensor(1 / 6).item()))
    return {"y": y}


def timed(job: Job, tensors: Tensors) -> Variants:
    if job.is_backward:
        return timed_gradient(job, tensors)
    [x], [y] = tensors.inputs, tensors.outputs
    if job.op == "relu":
        # `torch.relu` takes no `out`.
        clamp = partial(torch.clamp_min, x, 0, out=y)
        return named(clamp, partial(torch.threshold, x, 0, 0, out=y))
    return named(partial(bound(job.op, x, job.a), out=y))


def timed_gradient(job: Job, tensors: Tensors) -> Variants:
    """`data` is y if the pass says so, and else x."""
    [data, dy], [dx] = tensors.inputs, tensors.outputs

    def gradient(name: str, *arguments: object, **options: object) -> Bound:
        operator = getattr(aten, f"{name}_backward").grad_input
        return partial(operator, dy, *arguments, grad_input=dx, **options)

    match job.op:
        case "relu":
            return named(gradient("threshold", data, 0))
        case "leaky_relu":
            return named(gradient(job.op, data, job.a, job.is_from_output))
        case "elu":
            return named(gradient(job.op, job.a, 1, 1, job.is_from_output, data))
        case "selu":
            return named(gradient("elu", *SELU, 1, False, data))
        case "gelu_tanh":
            return named(gradient("gelu", data, approximate="tanh"))
        case "log_sigmoid":
            return named(gradient(job.op, data, aten.log_sigmoid_forward(data)[1]))
        case "softplus":
            return named(gradient(job.op, data, 1, 20))
        case "mish" | "hardswish":
            call = partial(getattr(aten, f"{job.op}_backward").default, dy, data)
            return tensors.allocating(named(call))
        case "clip":
            return named(gradient("hardtanh", data, *RELU6))
        case "log":
            return named(partial(torch.div, dy, data, out=dx))
        case "exp" if job.is_from_output:
            return named(partial(torch.mul, dy, data, out=dx))
        case "sqrt" if job.is_from_output:
            return chained(partial(torch.div, dy, data, out=dx), partial(dx.mul_, 0.5))
        case "exp" | "abs" | "sqrt":
            own = torch.empty_like(dx) if job.is_in_place else dx
            first = partial(
                getattr(torch, job.op.replace("abs", "sign")), data, out=own
            )
            if job.op != "sqrt":
                return chained(first, partial(torch.mul, dy, own, out=dx))
            return chained(
                first, partial(torch.div, dy, own, out=dx), partial(dx.mul_, 0.5)
            )
        case "sigmoid" | "tanh" if not job.is_from_output:
            # The gradient takes y only, so making y is part of the job. In place, dx holds dy.
            y = torch.empty_like(dx) if job.is_in_place else dx
            forward = partial(bound(job.op, data, None), out=y)
            return chained(forward, gradient(job.op, y))
    return named(gradient(job.op, data))


def node(op: str, a: float, inputs: Sequence[Slot] = ()) -> Node:
    match op:
        case "leaky_relu" | "elu":
            return Node("Elu" if op == "elu" else "LeakyRelu", inputs, alpha=a)
        case "gelu_tanh":
            return Node("Gelu", inputs, approximate="tanh")
        case "silu":
            return Node("QuickGelu", inputs, alpha=1.0, domain="com.microsoft")
        case "hardswish":
            return Node("HardSwish", inputs)
        case "hardsigmoid":
            return Node("HardSigmoid", inputs, alpha=1 / 6, beta=0.5)
        case "clip":
            return Node("Clip", inputs, RELU6)
        case "log_sigmoid":
            raise Skip("no log_sigmoid")
    return Node(op.capitalize(), inputs)


def onnx(job: Job) -> list[Node]:
    return [node(job.op, job.a, job.inputs)]


def cases() -> Iterator[Case]:
    return cases_with(SETTINGS)


def further_cases() -> Iterator[Case]:
    return cases_with(FURTHER)


def cases_with(table: list[tuple[str, dict[str, float]]]) -> Iterator[Case]:
    magnitudes = 0.0625, 0.75, 1.5, 3.0, 6.0, 19.0, 21.0, 100.0
    ordinary = [0.0] + [sign * x for x in magnitudes for sign in (1, -1)]
    non_finite_dy = {
        "x": vector(1, 1, 1, -1, -1, -1),
        "dy": vector(*[NAN, INF, -INF] * 2),
    }
    for op, settings in table:
        for name, x in {"ordinary": ordinary, **SPECIAL_VALUES}.items():
            dy = [(0.5, -1.0, 0.75)[i % 3] for i in range(len(x))]
            yield Case(op, name, {"x": vector(*x), "dy": vector(*dy)}, **settings)
        yield Case(op, "non_finite_dy", non_finite_dy, **settings)
