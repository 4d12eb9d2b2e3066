"""Loads the shared library into a PyTorch process, and compares the two on PyTorch's own tensors.

python capi/tests/pytorch.py /prefix/lib/libonednn_rs.so
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "catalog/python"))

import torch
from operators import FAMILY_OF
from torch.nn import functional
from torch.utils.dlpack import to_dlpack

FORWARD, BACKWARD, BACKWARD_FROM_OUTPUT = range(3)
OVERWRITE, IN_PLACE, ACCUMULATE = 1, 2, 3
DL_TENSOR_SIZE = 48
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


class Tensor(ctypes.Structure):
    _fields_ = [
        ("dl", ctypes.c_uint64 * (DL_TENSOR_SIZE // 8)),
        ("blocking", ctypes.c_int32 * 2),
        ("reserved", ctypes.c_void_p),
    ]


class Output(ctypes.Structure):
    _fields_ = [("tensor", Tensor), ("request", ctypes.c_int32)]


class Op(ctypes.Structure):
    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("axis", ctypes.c_int32),
        ("alpha", ctypes.c_double),
        ("temperature", ctypes.c_double),
        ("mask_lengths_and_context", ctypes.c_void_p * 3),
    ]


# In the order of `Op`'s fields.
SETTINGS = {"axis": 1, "a": 0.25, "temperature": 0.5}
# The header's kind of each operator.
SOFTMAXES = {"softmax": 1, "log_softmax": 2}
ACTIVATIONS = {"relu": 100, "leaky_relu": 101, "elu": 102, "gelu": 104, "silu": 111}
JOINS = {"concat": 4, "stack": 5, "sum": 7}
KINDS = SOFTMAXES | ACTIVATIONS | JOINS
LAYOUTS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    lambda x: x,
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: x[1:, :, ::2].transpose(2, 3),
]


class Library:
    def __init__(self, path: str) -> None:
        self.c = ctypes.CDLL(path)
        self.c.onednn_rs_last_error.restype = ctypes.c_char_p
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self.c.onednn_rs_run.argtypes = [
            pointer,
            ctypes.c_int32,
            pointer,
            size,
            pointer,
            size,
        ]
        self.open_capsule = ctypes.pythonapi.PyCapsule_GetPointer
        self.open_capsule.argtypes = [ctypes.py_object, ctypes.c_char_p]
        self.open_capsule.restype = pointer

    def run(
        self,
        kind: int,
        direction: int,
        inputs: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
        request: int = OVERWRITE,
    ) -> None:
        # The capsules own the dims and strides, so they are kept until the call returns.
        capsules = [to_dlpack(tensor) for tensor in (*inputs, *outputs)]
        views = [Tensor() for _ in capsules]
        for view, capsule in zip(views, capsules):
            ctypes.memmove(
                view.dl, self.open_capsule(capsule, b"dltensor"), DL_TENSOR_SIZE
            )
        read = (Tensor * len(inputs))(*views[: len(inputs)])
        written = (Output * len(outputs))(
            *(Output(view, request) for view in views[len(inputs) :])
        )
        op = Op(ctypes.sizeof(Op), kind, *SETTINGS.values())
        if self.c.onednn_rs_run(
            ctypes.byref(op), direction, read, len(read), written, len(written)
        ):
            raise RuntimeError(self.c.onednn_rs_last_error().decode())


def check(library: Library, op: str, inputs: Sequence[torch.Tensor]) -> None:
    kind, dtype = KINDS[op], inputs[0].dtype

    def expect(found: torch.Tensor, exact: torch.Tensor) -> None:
        error = (found.double() - exact).abs().max() / exact.abs().max()
        if not error <= TOLERANCES[dtype]:
            sys.exit(f"{op}, {dtype}, strides {inputs[0].stride()}: error {error:.1e}")

    leaves = [x.to(torch.float64, copy=True).requires_grad_() for x in inputs]
    given = dict(zip(("x", "x1"), leaves)) | SETTINGS
    exact = FAMILY_OF[op].pytorch(op, given)["y"]
    y, dy = torch.empty_like(exact, dtype=dtype), torch.randn_like(exact, dtype=dtype)
    library.run(kind, FORWARD, inputs, [y])
    expect(y, exact)

    gradients = [torch.ones_like(x) for x in inputs]
    if op in SOFTMAXES:
        library.run(kind, BACKWARD_FROM_OUTPUT, [y, dy], gradients, ACCUMULATE)
    else:
        read = [dy] if op in JOINS else [*inputs, dy]
        library.run(kind, BACKWARD, read, gradients, ACCUMULATE)
    for found, gradient in zip(
        gradients, torch.autograd.grad(exact, leaves, dy.double())
    ):
        expect(found, 1 + gradient)

    if op not in JOINS:
        library.run(kind, FORWARD, inputs, inputs, IN_PLACE)
        expect(inputs[0], exact)


def main() -> None:
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    library = Library(sys.argv[1])
    for dtype in TOLERANCES:
        for lay_out in LAYOUTS:
            for op in KINDS:
                count = 2 if op in JOINS else 1
                inputs = [torch.randn(4, 21, 32, 32, dtype=dtype) for _ in range(count)]
                check(library, op, [lay_out(x) for x in inputs])

    # PyTorch's own oneDNN, which has the convolutions that ours lacks, must be unharmed.
    image, weights = torch.randn(2, 8, 32, 32), torch.randn(16, 8, 3, 3)
    found = functional.conv2d(image.to_mkldnn(), weights).to_dense()
    exact = functional.conv2d(image.double(), weights.double())
    torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=1e-4)
    if torch.get_num_threads() != threads:
        sys.exit("PyTorch's thread count has changed")
    count = len(TOLERANCES) * len(LAYOUTS) * len(KINDS)
    print(f"{count} cases match PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
