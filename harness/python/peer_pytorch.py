"""PyTorch: the operators beneath autograd, writing into preallocated tensors."""

from functools import partial
from typing import Any

import torch
from job import Job, Skip, Variants

VERSION = str(torch.__version__)

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
}
SELU = (1.6732632423543772, 1.0507009873554805)

aten = torch.ops.aten
# These bindings cost less for each call than `torch.ops` does.
nn = torch._C._nn

torch.set_grad_enabled(False)


def prepare(job: Job) -> Variants:
    if job.format.startswith("blocked"):
        raise Skip("no blocked formats")
    torch.set_num_threads(job.threads)

    def view(slot: dict[str, Any]) -> Any:
        dtype = DTYPES[job.element]
        flat = torch.frombuffer(
            job.memory,
            dtype=dtype,
            count=torch.Size(slot["dims"]).numel(),
            offset=slot["offset"],
        )
        return flat.as_strided(slot["dims"], slot["strides"])

    inputs, outputs = list(map(view, job.inputs)), list(map(view, job.outputs))
    if job.op == "concat":
        return concat(job, inputs, outputs)
    if job.op.endswith("softmax") and job.format != "plain":
        # Its softmax writes plain tensors only, so it gets the dims in memory's order.
        order = [0, *range(2, inputs[0].dim()), 1]
        inputs = [tensor.permute(order) for tensor in inputs]
        outputs = [tensor.permute(order) for tensor in outputs]
        job.axis = order.index(job.axis)
    if job.is_backward:
        return backward(job, inputs[0], inputs[1], outputs[0])
    return forward(job, inputs[0], outputs[0])


def named(*calls: "partial[Any]") -> Variants:
    return {call.func.__name__: call for call in calls}


def concat(job: Job, inputs: list[Any], outputs: list[Any]) -> Variants:
    lengths = job.part_lengths()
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
        return partial(function, x, *arguments, out=y, **options)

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
    return named(*ways[job.op])


def backward(job: Job, data: Any, dy: Any, dx: Any) -> Variants:
    """`data` is the forward output for a softmax, and the forward input otherwise."""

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
            aten.leaky_relu_backward, data, job.leaky_slope, False
        ),
        "elu": lambda: way(aten.elu_backward, job.elu_alpha, 1, 1, False, data),
        "selu": lambda: way(aten.elu_backward, *SELU, 1, False, data),
        "gelu": lambda: way(aten.gelu_backward, data),
        "gelu_tanh": lambda: way(aten.gelu_backward, data, approximate="tanh"),
        "sigmoid": lambda: way(aten.sigmoid_backward, data.sigmoid()),
        "log_sigmoid": lambda: way(
            aten.log_sigmoid_backward, data, aten.log_sigmoid_forward(data)[1]
        ),
        "tanh": lambda: way(aten.tanh_backward, data.tanh()),
        "softplus": lambda: way(aten.softplus_backward, data, 1, 20),
        "silu": lambda: way(aten.silu_backward, data),
    }
    if job.op not in ways:
        raise Skip(f"no gradient of {job.op} into a given tensor")
    return named(ways[job.op]())
