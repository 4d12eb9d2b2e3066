"""ONNX Runtime: a graph of one or a few nodes, with its inputs and outputs bound in advance."""

from typing import Any

import numpy
import onnx_layers
import onnxruntime
from job import Job, Skip, Variants
from onnx import helper, numpy_helper
from onnx_session import SILU, TYPES, Bound, Operator, bound, session_call

VERSION = str(onnxruntime.__version__)


def operators(job: Job) -> list[Operator]:
    """The nodes, each of which feeds the next."""
    axis: dict[str, object] = {"axis": job.axis}
    if job.op == "reorder":
        steps: list[Operator] = [("Cast", {"to": TYPES[job.outputs[0]["element"]]})]
        axes = job.transposition()
        return steps if axes is None else [*steps, ("Transpose", {"perm": axes})]
    if job.is_backward:
        if job.op != "concat":
            raise Skip("no gradient operators")
        return [("Split", axis)]
    if job.op == "log_sigmoid":
        raise Skip("no log_sigmoid")
    known: dict[str, Operator] = {
        "softmax": ("Softmax", axis),
        "log_softmax": ("LogSoftmax", axis),
        "concat": ("Concat", axis),
        "leaky_relu": ("LeakyRelu", {"alpha": job.leaky_slope}),
        "prelu": ("PRelu", {}),
        "elu": ("Elu", {"alpha": job.elu_alpha}),
        "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
        "silu": SILU,
        "subtract": ("Sub", {}),
        "multiply": ("Mul", {}),
        "divide": ("Div", {}),
    }
    last = known.get(job.op, (job.op.capitalize(), {}))
    return [last] if job.temperature == 1 else [("Div", {}), last]


def constants(job: Job) -> list[Any]:
    """The first node's arguments beside the inputs."""
    if job.op == "concat" and job.is_backward:
        lengths = numpy.array(job.part_lengths(), dtype=numpy.int64)
        return [numpy_helper.from_array(lengths, "lengths")]
    if job.temperature != 1:
        return [
            helper.make_tensor("temperature", TYPES[job.element], [], [job.temperature])
        ]
    return []


def prepare(job: Job) -> Variants:
    if job.layer is not None:
        return onnx_layers.prepare(job, job.layer)
    if job.op == "cross_entropy":
        raise Skip("no kernel for cross_entropy")

    def tensors(prefix: str, slots: list[dict[str, Any]]) -> dict[str, Bound]:
        return {
            f"{prefix}{index}": bound(job, slot, job.stored_dims(slot))
            for index, slot in enumerate(slots)
        }

    inputs, outputs = tensors("x", job.inputs), tensors("y", job.outputs)
    if job.op == "prelu":
        # Slopes are broadcast from the last axis on.
        inputs["x1"].dims.extend([1] * (len(inputs["x0"].dims) - 2))

    steps, initializers, nodes = operators(job), constants(job), []
    arguments = [*inputs, *(constant.name for constant in initializers)]
    for number, (kind, attributes) in enumerate(steps, 1):
        results = list(outputs) if number == len(steps) else [f"step{number}"]
        nodes.append(helper.make_node(kind, arguments, results, **attributes))
        arguments = results
    return session_call(job, nodes, inputs, outputs, initializers)
