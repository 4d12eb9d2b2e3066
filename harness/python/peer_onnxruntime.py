"""ONNX Runtime: a graph of one node, with its inputs and outputs bound in advance."""

from functools import partial
from typing import Any

import numpy
import onnxruntime
from job import Job, Skip, Variants
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

VERSION = str(onnxruntime.__version__)

OPSET = 20
IR_VERSION = 9


def operator(job: Job) -> tuple[str, dict[str, object]]:
    """The node's type and attributes."""
    axis: dict[str, object] = {"axis": job.axis}
    if job.is_backward:
        if job.op != "concat":
            raise Skip("no gradient operators")
        return "Split", axis
    operators: dict[str, tuple[str, dict[str, object]]] = {
        "softmax": ("Softmax", axis),
        "log_softmax": ("LogSoftmax", axis),
        "concat": ("Concat", axis),
        "leaky_relu": ("LeakyRelu", {"alpha": job.leaky_slope}),
        "elu": ("Elu", {"alpha": job.elu_alpha}),
        "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
        "silu": ("QuickGelu", {"alpha": 1.0, "domain": "com.microsoft"}),
    }
    if job.op == "log_sigmoid":
        raise Skip("no log_sigmoid")
    return operators.get(job.op, (job.op.capitalize(), {}))


def model(job: Job, inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
    def declare(arrays: dict[str, Any]) -> list[Any]:
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]

    kind, attributes = operator(job)
    constants = []
    if kind == "Split":
        lengths = numpy.array(job.part_lengths(), dtype=numpy.int64)
        constants.append(numpy_helper.from_array(lengths, "lengths"))
    arguments = [*inputs, *(constant.name for constant in constants)]
    node = helper.make_node(kind, arguments, list(outputs), **attributes)
    graph = helper.make_graph(
        [node], job.op, declare(inputs), declare(outputs), constants
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def prepare(job: Job) -> Variants:
    input_arrays, output_arrays = job.arrays()
    inputs = {f"x{index}": array for index, array in enumerate(input_arrays)}
    outputs = {f"y{index}": array for index, array in enumerate(output_arrays)}

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    serialized = model(job, inputs, outputs).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(
            serialized, options, providers=["CPUExecutionProvider"]
        )
    except Unimplemented as error:
        raise Skip(f"no {job.op} in {job.element}") from error

    binding = session.io_binding()
    for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    # The binding holds bare addresses, so it must keep their memory mapped.
    binding.memory = job.memory
    return {operator(job)[0]: partial(session.run_with_iobinding, binding)}
