"""PyTorch: the operators beneath autograd, writing into preallocated tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytorch_layers
import torch
from job import Allocating, Job, Skip, Variants, in_sequence

VERSION = str(torch.__version__)

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i64": torch.int64,
}
ARITHMETIC = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
}
MEAN, IGNORED_LABEL = 1, -100
SELU = (1.6732632423543772, 1.0507009873554805)

aten = torch.ops.aten
# These bindings cost less for each call than `torch.ops` does.
nn = torch._C._nn

torch.set_grad_enabled(False)


def prepare(job: Job) -> Variants:
    if any(name.startswith("blocked") for name in job.formats):
        raise Skip("no blocked formats")
    torch.set_num_threads(job.threads)

    def view(slot: dict[str, Any]) -> Any:
        dtype = DTYPES[slot["element"]]
        flat = torch.frombuffer(
            job.memory,
            dtype=dtype,
            count=torch.Size(slot["dims"]).numel(),
            offset=slot["offset"],
        )
        return flat.as_strided(slot["dims"], slot["strides"])

    inputs, outputs = list(map(view, job.inputs)), list(map(view, job.outputs))
    if job.layer is not None:
        roles = [slot["role"] for slot in job.inputs + job.outputs]
        return pytorch_layers.prepare(
            job, job.layer, dict(zip(roles, inputs + outputs))
        )
    if job.op == "concat":
        return concat(job, inputs, outputs)
    if job.op == "reorder" or (job.op == "sum" and job.is_backward):
        return chained(*(partial(output.copy_, inputs[0]) for output in outputs))
    if job.op == "sum":
        return add(inputs, outputs[0])
    if job.op == "prelu":
        return prelu(job, inputs, outputs)
    if job.op in ARITHMETIC:
        return arithmetic(job, inputs, outputs)
    if job.op == "cross_entropy":
        return cross_entropy(job, inputs, outputs)
    if job.op.endswith("softmax"):
        # Its softmax writes plain tensors only, so it gets the dims in memory's order.
        order = job.memory_order(job.inputs[0])
        inputs = [tensor.permute(order) for tensor in inputs]
        outputs = [tensor.permute(order) for tensor in outputs]
        job.axis = order.index(job.axis)
    if job.is_backward:
        return backward(job, inputs[0], inputs[1], outputs[0])
    return forward(job, inputs[0], outputs[0])


def named(*calls: "partial[Any]") -> Variants:
    return {call.func.__name__: call for call in calls}


def chained(*calls: "partial[Any]") -> Variants:
    return in_sequence([(call.func.__name__, call) for call in calls])


def allocating(
    job: Job, name: str, call: Callable[[], Any], outputs: list[Any]
) -> Variants:
    """For an operator without `out=`. `call` returns a tensor or a tuple of them."""
    if job.is_in_place:
        raise Skip(f"no {job.op} in place in this pass")

    def deliver() -> None:
        results = call()
        torch._foreach_copy_(outputs, results if len(outputs) > 1 else [results])

    return {name: Allocating(call, deliver)}


def add(terms: list[Any], total: Any) -> Variants:
    if len(terms) == 1:
        return named(partial(total.copy_, terms[0]))
    first = partial(torch.add, terms[0], terms[1], out=total)
    return chained(first, *(partial(total.add_, term) for term in terms[2:]))


def prelu(job: Job, inputs: list[Any], outputs: list[Any]) -> Variants:
    x, slopes, dy = inputs[0], inputs[1], inputs[-1]
    if not job.is_backward:
        return allocating(job, "prelu", partial(torch.prelu, x, slopes), outputs)
    slopes = slopes.view(1, -1, *[1] * (x.dim() - 2))
    shared_axes = [0, *range(2, x.dim())]

    def gradients() -> tuple[Any, Any]:
        dx, d_slopes = aten._prelu_kernel_backward.default(dy, x, slopes)
        return dx, d_slopes.sum(shared_axes)

    return allocating(job, "_prelu_kernel_backward + sum", gradients, outputs)


def gradients_of_sum(dy: Any, outputs: list[Any], is_difference: bool) -> Variants:
    """Autograd would return dy itself, where every other contender writes a gradient."""
    da, db = outputs

    def gradients() -> None:
        db.copy_(dy.sum_to_size(db.shape))
        da.copy_(dy.sum_to_size(da.shape))
        if is_difference:
            db.neg_()

    return {"sum_to_size + copy_": gradients}


def arithmetic(job: Job, inputs: list[Any], outputs: list[Any]) -> Variants:
    function = ARITHMETIC[job.op]
    if not job.is_backward:
        return named(partial(function, *inputs, out=outputs[0]))
    if job.op in ("add", "subtract"):
        return gradients_of_sum(inputs[-1], outputs, job.op == "subtract")
    leaves = [operand.detach().requires_grad_() for operand in inputs[:2]]
    with torch.enable_grad():
        y = function(*leaves)
    gradients = partial(torch.autograd.grad, y, leaves, inputs[2], retain_graph=True)
    return allocating(job, "autograd", gradients, outputs)


def cross_entropy(job: Job, inputs: list[Any], outputs: list[Any]) -> Variants:
    """The operators that `cross_entropy` and its gradient call, on buffers made beforehand."""
    x, labels = inputs[:2]
    if (x.dim(), job.axis) != (2, 1):
        raise Skip("cross_entropy on rows of a matrix only")
    logs, d_logs, count = torch.empty_like(x), torch.empty_like(x), x.new_empty(())
    loss = x.new_empty(()) if job.is_backward else outputs[-1].view(())
    settings = (logs, labels, None, MEAN, IGNORED_LABEL)
    steps: list[partial[Any]] = [
        partial(torch._log_softmax, x, 1, False, out=logs),
        partial(
            aten.nll_loss_forward.output, *settings, output=loss, total_weight=count
        ),
    ]
    if job.is_backward or len(outputs) == 2:
        d_loss = inputs[2].view(()) if job.is_backward else x.new_ones(())
        steps += [
            partial(
                aten.nll_loss_backward.grad_input,
                d_loss,
                *settings,
                count,
                grad_input=d_logs,
            ),
            partial(
                torch._log_softmax_backward_data,
                d_logs,
                logs,
                1,
                x.dtype,
                out=outputs[0],
            ),
        ]
    return chained(*steps)


def concat(job: Job, inputs: list[Any], outputs: list[Any]) -> Variants:
    lengths = job.part_lengths()
    whole: partial[Any]
    if job.is_backward:
        sources, targets = inputs[0].split(lengths, job.axis), outputs
        whole = partial(
            torch.split_with_sizes_copy, inputs[0], lengths, job.axis, out=outputs
        )
    else:
        sources, targets = inputs, outputs[0].split(lengths, job.axis)
        whole = partial(torch.cat, inputs, job.axis, out=outputs[0])
    return named(whole, partial(torch._foreach_copy_, targets, sources))


def forward(job: Job, x: Any, y: Any) -> Variants:
    def way(function: Any, *arguments: object, **options: object) -> "partial[Any]":
        return partial(
            function, x if job.temperature == 1 else y, *arguments, out=y, **options
        )

    ways = {
        "softmax": [way(torch._softmax, job.axis, False)],
        "log_softmax": [way(torch._log_softmax, job.axis, False)],
        "relu": [way(torch.clamp_min, 0), way(torch.threshold, 0, 0)],
        "leaky_relu": [way(nn.leaky_relu, job.leaky_slope)],
        "elu": [way(nn.elu, job.elu_alpha)],
        "selu": [way(nn.elu, *SELU)],
        "gelu": [way(nn.gelu)],
        "gelu_tanh": [way(nn.gelu, approximate="tanh")],
        "sigmoid": [way(torch.sigmoid)],
        "log_sigmoid": [way(nn.log_sigmoid)],
        "tanh": [way(torch.tanh)],
        "softplus": [way(nn.softplus)],
        "mish": [way(nn.mish)],
        "silu": [way(nn.silu)],
    }
    if job.temperature != 1:
        return chained(partial(torch.div, x, job.temperature, out=y), *ways[job.op])
    return named(*ways[job.op])


def backward(job: Job, data: Any, dy: Any, dx: Any) -> Variants:
    """`data` is the forward output for a softmax or if the pass says so, else the input."""

    def way(operator: Any, *arguments: object, **options: object) -> "partial[Any]":
        return partial(operator.grad_input, dy, *arguments, grad_input=dx, **options)

    def softmax(function: Any, output: str) -> "partial[Any]":
        return partial(function, dy, data, job.axis, data.dtype, **{output: dx})

    # Lazy, since some need what autograd would have saved from the forward pass.
    ways = {
        "softmax": lambda: softmax(torch._softmax_backward_data, "grad_input"),
        "log_softmax": lambda: softmax(torch._log_softmax_backward_data, "out"),
        "relu": lambda: way(aten.threshold_backward, data, 0),
        "leaky_relu": lambda: way(
            aten.leaky_relu_backward, data, job.leaky_slope, job.is_from_output
        ),
        "elu": lambda: way(
            aten.elu_backward, job.elu_alpha, 1, 1, job.is_from_output, data
        ),
        "selu": lambda: way(aten.elu_backward, *SELU, 1, False, data),
        "gelu": lambda: way(aten.gelu_backward, data),
        "gelu_tanh": lambda: way(aten.gelu_backward, data, approximate="tanh"),
        "sigmoid": lambda: way(aten.sigmoid_backward, data),
        "log_sigmoid": lambda: way(
            aten.log_sigmoid_backward, data, aten.log_sigmoid_forward(data)[1]
        ),
        "tanh": lambda: way(aten.tanh_backward, data),
        "softplus": lambda: way(aten.softplus_backward, data, 1, 20),
        "silu": lambda: way(aten.silu_backward, data),
    }
    if job.op in ("sigmoid", "tanh") and not job.is_from_output:
        # Its gradient takes y only, so making y is part of the job. In place, dx holds dy.
        y = torch.empty_like(dx) if job.is_in_place else dx
        gradient = getattr(aten, f"{job.op}_backward")
        return chained(partial(getattr(torch, job.op), data, out=y), way(gradient, y))
    if job.op == "mish":
        call = partial(aten.mish_backward.default, dy, data)
        return allocating(job, "mish_backward", call, [dx])
    if job.temperature != 1:
        return chained(ways[job.op](), partial(dx.div_, job.temperature))
    return named(ways[job.op]())
