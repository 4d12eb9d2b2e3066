"""The types of an operator's forms, and PyTorch for the files that must load without it."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from .job import Job, Slot


class Lazy:
    """A namespace that is imported on first use. Timed calls bind its members beforehand."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        return getattr(resolve_name(self._path), name)


torch, functional = Lazy("torch"), Lazy("torch.nn.functional")
aten, mkldnn = Lazy("torch:ops.aten"), Lazy("torch:ops.mkldnn")
# These bindings cost less for each call than `torch.ops` and `functional` do.
nn = Lazy("torch:_C._nn")

Tensor = Any
# A case's tensors and settings, and its results, by their names in the golden files.
Given = dict[str, Any]
Results = dict[str, Tensor]

# The numbers of `onnx.TensorProto`'s types.
ONNX_TYPES = {"f32": 1, "i64": 7, "bool": 9, "f16": 10, "f64": 11, "bf16": 16}


class Node:
    """An ONNX node. It takes the previous node's result, its inputs, then its constants.

    A constant of None leaves an optional input out.
    """

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Slot] = (),
        constants: Sequence[Slot | list[int] | float | None] = (),
        **attributes: Any,
    ) -> None:
        self.kind, self.attributes = kind, attributes
        self.inputs, self.constants = inputs, constants


def onnx_window(job: Job) -> dict[str, Any]:
    """The attributes that a convolution and a pooling share."""
    return {"kernel_shape": job.kernel, "strides": job.stride, "pads": job.padding * 2}
