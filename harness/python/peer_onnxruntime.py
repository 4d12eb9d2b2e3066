"""ONNX Runtime: a graph of one or a few nodes, with its inputs and outputs bound in advance."""

from functools import partial
from typing import Any, NamedTuple

import numpy
import onnxruntime
from job import Job, Skip, Variants
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

VERSION = str(onnxruntime.__version__)

OPSET = 22
IR_VERSION = 10

TYPES = {
    "f32": TensorProto.FLOAT,
    "f64": TensorProto.DOUBLE,
    "bf16": TensorProto.BFLOAT16,
    "f16": TensorProto.FLOAT16,
}

# A node's type and attributes.
Operator = tuple[str, dict[str, object]]


class Bound(NamedTuple):
    element: int
    dims: list[int]
    address: int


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
        "silu": ("QuickGelu", {"alpha": 1.0, "domain": "com.microsoft"}),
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


def model(job: Job, inputs: dict[str, Bound], outputs: dict[str, Bound]) -> Any:
    def declare(tensors: dict[str, Bound]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, tensor.element, tensor.dims)
            for name, tensor in tensors.items()
        ]

    steps, initializers, nodes = operators(job), constants(job), []
    arguments = [*inputs, *(constant.name for constant in initializers)]
    for number, (kind, attributes) in enumerate(steps, 1):
        results = list(outputs) if number == len(steps) else [f"step{number}"]
        nodes.append(helper.make_node(kind, arguments, results, **attributes))
        arguments = results
    graph = helper.make_graph(
        nodes, job.op, declare(inputs), declare(outputs), initializers
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def prepare(job: Job) -> Variants:
    base = numpy.frombuffer(job.memory, numpy.uint8).ctypes.data

    def tensors(prefix: str, slots: list[dict[str, Any]]) -> dict[str, Bound]:
        return {
            f"{prefix}{index}": Bound(
                TYPES[slot["element"]], job.stored_dims(slot), base + slot["offset"]
            )
            for index, slot in enumerate(slots)
        }

    inputs, outputs = tensors("x", job.inputs), tensors("y", job.outputs)
    if job.op == "prelu":
        # Slopes are broadcast from the last axis on.
        inputs["x1"].dims.extend([1] * (len(inputs["x0"].dims) - 2))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    serialized = model(job, inputs, outputs).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(
            serialized, options, providers=["CPUExecutionProvider"]
        )
    except Unimplemented as error:
        raise Skip(f"no {job.op} in {job.element}") from error

    # The binding holds bare addresses, whose memory the worker keeps mapped with the job.
    binding = session.io_binding()
    for bind, named in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, tensor in named.items():
            bind(name, "cpu", 0, *tensor)
    name = " + ".join(kind for kind, _ in operators(job))
    return {name: partial(session.run_with_iobinding, binding)}
