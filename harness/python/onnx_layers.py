"""A layer as the graph of an exported model, for ONNX Runtime to pack and fuse."""

import math
from typing import Any

import numpy
from job import Job, Layer, Skip, Variants
from onnx import helper, numpy_helper
from onnx_session import SILU, Operator, bound, session_call

ACTIVATIONS: dict[str, Operator] = {
    "relu": ("Relu", {}),
    "gelu": ("Gelu", {}),
    "silu": SILU,
}


def operator(job: Job, layer: Layer) -> Operator:
    window = {
        "kernel_shape": layer.kernel,
        "strides": layer.stride,
        "pads": layer.padding * 2,
    }
    norm = {"epsilon": layer.epsilon}
    known: dict[str, Operator] = {
        "matmul": ("MatMul", {}),
        "linear": ("Gemm", {"transB": 1}),
        "convolution": (
            "Conv",
            {**window, "dilations": layer.dilation, "group": layer.groups},
        ),
        "max_pool": ("MaxPool", window),
        "average_pool": ("AveragePool", {**window, "count_include_pad": 1}),
        "global_average_pool": ("GlobalAveragePool", {}),
        "batch_norm": ("BatchNormalization", norm),
        "layer_norm": ("LayerNormalization", norm),
        "rms_norm": ("SimplifiedLayerNormalization", norm),
        "reduce_sum": ("ReduceSum", {}),
        "reduce_mean": ("ReduceMean", {}),
        "reduce_max": ("ReduceMax", {}),
    }
    return known[job.op]


def prepare(job: Job, layer: Layer) -> Variants:
    if job.is_backward or layer.is_training:
        raise Skip("layers for inference only")
    if job.element != "f32":
        raise Skip("layers in f32 only")
    slots = {slot["role"]: slot for slot in job.inputs + job.outputs}
    order = job.memory_order(slots["x"])
    is_plain = order == sorted(order)
    nodes: list[Any] = []
    inputs, constants = {}, {}

    def node(kind: str, arguments: list[str], attributes: dict[str, Any]) -> str:
        name = f"step{len(nodes)}"
        nodes.append(helper.make_node(kind, arguments, [name], **attributes))
        return name

    def stored(role: str) -> Any:
        dims = slots[role]["dims"]
        if job.op == "linear":
            dims = [math.prod(dims[:-1]), dims[-1]]
        return bound(job, slots[role], dims if is_plain else [dims[i] for i in order])

    # Its operators take channels first, so a channels-last model has these transposes.
    def variable(role: str) -> str:
        inputs[role] = stored(role)
        if is_plain:
            return role
        return node("Transpose", [role], {"perm": numpy.argsort(order).tolist()})

    arguments = [variable("x")]
    if job.op == "matmul" and not layer.is_packed:
        arguments.append(variable("w"))
    else:
        for role in "w", "bias", "scale", "shift", "mean", "variance":
            if slot := slots.get(role):
                dims, offset = slot["dims"], slot["offset"]
                constants[role] = numpy.ndarray(dims, numpy.float32, job.memory, offset)
    if job.op.startswith("reduce"):
        constants["axes"] = numpy.array([job.axis], numpy.int64)

    kind, attributes = operator(job, layer)
    y = node(kind, [*arguments, *constants], attributes)
    if "residual" in slots:
        y = node("Add", [y, variable("residual")], {})
    if layer.activation is not None:
        kind, attributes = ACTIVATIONS[layer.activation]
        y = node(kind, [y], attributes)
    if not is_plain:
        y = node("Transpose", [y], {"perm": order})
    initializers = [
        numpy_helper.from_array(constants[name], name) for name in constants
    ]
    return session_call(job, nodes, inputs, {y: stored("y")}, initializers)
