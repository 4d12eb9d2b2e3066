"""ONNX Runtime: each operator's nodes from the catalog, with their tensors bound in advance."""

from functools import partial
from typing import Any

import numpy
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented
from operators import family_of
from support.forms import ONNX_TYPES, Node
from support.job import Job, Skip, Slot, Variants

VERSION = str(onnxruntime.__version__)

OPSET = 22
IR_VERSION = 10


class Graph:
    """A chain of nodes as an exported model has them, for ONNX Runtime to pack and fuse."""

    def __init__(self, job: Job, chain: list[Node]) -> None:
        self.job = job
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.inputs: dict[str, Slot] = {}
        if order := self.channels_last_order(job.outputs[0]):
            chain = [*chain, Node("Transpose", perm=order)]
        results: list[str] = []
        for node in chain:
            own = [*map(self.input, node.inputs), *map(self.constant, node.constants)]
            count = len(job.outputs) if node is chain[-1] else 1
            results = self.add(node, results + own, count)
        self.outputs = dict(zip(results, job.outputs))

    def channels_last_order(self, slot: Slot) -> list[int] | None:
        """ONNX's layers take channels first, so a channels-last model transposes around them."""
        order = slot.memory_order()
        return order if self.job.is_layer and order != sorted(order) else None

    def add(self, node: Node, arguments: list[str], result_count: int = 1) -> list[str]:
        results = [f"step{len(self.nodes)}_{index}" for index in range(result_count)]
        self.nodes.append(
            helper.make_node(node.kind, arguments, results, **node.attributes)
        )
        return results

    def input(self, slot: Slot) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = slot
        if order := self.channels_last_order(slot):
            inverse = numpy.argsort(order).tolist()
            [name] = self.add(Node("Transpose", perm=inverse), [name])
        return name

    def constant(self, value: Slot | list[int] | float | None) -> str:
        if value is None:
            return ""
        dtype = helper.tensor_dtype_to_np_dtype(ONNX_TYPES[self.job.element])
        array: Any
        if isinstance(value, Slot):
            array = numpy.ndarray(value.dims, dtype, self.job.memory, value.offset)
        else:
            array = numpy.array(
                value, numpy.int64 if isinstance(value, list) else dtype
            )
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def model(self) -> Any:
        def declare(name: str, slot: Slot) -> Any:
            element, dims = ONNX_TYPES[slot.element], self.job.stored_dims(slot)
            return helper.make_tensor_value_info(name, element, dims)

        inputs = [declare(*named) for named in self.inputs.items()]
        outputs = [declare(*named) for named in self.outputs.items()]
        graph = helper.make_graph(
            self.nodes, self.job.op, inputs, outputs, self.initializers
        )
        opsets = [
            helper.make_opsetid("", OPSET),
            helper.make_opsetid("com.microsoft", 1),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def prepare(job: Job) -> Variants:
    if job.is_layer and (job.is_backward or job.is_training):
        raise Skip("layers for inference only")
    if job.is_layer and job.element != "f32":
        raise Skip("layers in f32 only")
    if job.is_backward and job.op not in ("concat", "reorder"):
        raise Skip("no gradient operators")
    graph = Graph(job, family_of(job).onnx(job))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    try:
        session = onnxruntime.InferenceSession(
            graph.model().SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Unimplemented as error:
        raise Skip(f"no {job.op} in {job.element}") from error

    # The binding holds bare addresses, whose memory the worker keeps mapped with the job.
    binding, base = session.io_binding(), numpy.frombuffer(job.memory, "u1").ctypes.data
    for name, slot in (graph.inputs | graph.outputs).items():
        bind = binding.bind_input if name in graph.inputs else binding.bind_output
        element, dims = ONNX_TYPES[slot.element], job.stored_dims(slot)
        bind(name, "cpu", 0, element, dims, base + slot.offset)
    name = " + ".join(node.op_type for node in graph.nodes)
    return {name: partial(session.run_with_iobinding, binding)}
