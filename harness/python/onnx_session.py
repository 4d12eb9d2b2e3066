"""An ONNX Runtime session whose inputs and outputs are bound to the shared memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy
import onnxruntime
from job import Job, Skip, Variants
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

OPSET = 22
IR_VERSION = 10

TYPES = {
    "f32": TensorProto.FLOAT,
    "f64": TensorProto.DOUBLE,
    "bf16": TensorProto.BFLOAT16,
    "f16": TensorProto.FLOAT16,
}

# A node's type and attributes.
Operator = tuple[str, dict[str, Any]]

SILU: Operator = ("QuickGelu", {"alpha": 1.0, "domain": "com.microsoft"})


class Bound(NamedTuple):
    element: int
    dims: list[int]
    address: int


def bound(job: Job, slot: dict[str, Any], dims: list[int]) -> Bound:
    base = numpy.frombuffer(job.memory, numpy.uint8).ctypes.data
    return Bound(TYPES[slot["element"]], dims, base + slot["offset"])


def session_call(
    job: Job,
    nodes: list[Any],
    inputs: dict[str, Bound],
    outputs: dict[str, Bound],
    initializers: list[Any],
) -> Variants:
    def declare(tensors: dict[str, Bound]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, tensor.element, tensor.dims)
            for name, tensor in tensors.items()
        ]

    graph = helper.make_graph(
        nodes, job.op, declare(inputs), declare(outputs), initializers
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except Unimplemented as error:
        raise Skip(f"no {job.op} in {job.element}") from error

    # The binding holds bare addresses, whose memory the worker keeps mapped with the job.
    binding = session.io_binding()
    for bind, named in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, tensor in named.items():
            bind(name, "cpu", 0, *tensor)
    name = " + ".join(node.op_type for node in nodes)
    return {name: partial(session.run_with_iobinding, binding)}
