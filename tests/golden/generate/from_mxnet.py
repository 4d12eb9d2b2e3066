"""Writes mxnet.txt: a second opinion, from MXNet's own kernels in f64, on the ordinary cases."""

from __future__ import annotations

import mxnet
import numpy
from cases import SPECIAL_VALUES, Array, Case, shared_cases, write
from mxnet import autograd, nd
from mxnet.ndarray import NDArray

ACTIVATION = {
    "relu": "relu",
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "softplus": "softrelu",
}
LEAKY_RELU = {"leaky_relu": "leaky", "elu": "elu", "selu": "selu", "gelu": "gelu"}
ABSENT = {"gelu_tanh", "log_sigmoid", "mish", "silu"}


def is_expressible(case: Case) -> bool:
    """Whether MXNet's `nd` has the operator, its options and the shapes."""
    return not (
        case.operator in ABSENT
        or case.name == "per_element"
        or "mask" in case.inputs
        or (case.operator == "log_softmax" and "lengths" in case.inputs)
        or any(not array.dims or 0 in array.dims for array in case.inputs.values())
    )


def forward(case: Case, given: dict[str, NDArray]) -> list[NDArray]:
    xs = [given[name] for name in case.family("x")]
    axis = int(case.parameters.get("axis", 0))
    match case.operator:
        case "softmax" | "log_softmax":
            options = {"axis": axis, "temperature": case.parameters["temperature"]}
            if "lengths" in given:
                options |= {
                    "length": given["lengths"].astype("int32"),
                    "use_length": True,
                }
            return [getattr(nd, case.operator)(xs[0], **options)]
        case "prelu":
            return [nd.LeakyReLU(xs[0], given["slope"], act_type="prelu")]
        case "concat":
            return [nd.concat(*xs, dim=axis)]
        case "stack":
            return [nd.stack(*xs, axis=axis)]
        case "split":
            return list(nd.split(xs[0], len(case.family("dy")), axis=axis))
        case "sum":
            return [nd.add_n(*xs)]
        case name if name in ACTIVATION:
            return [nd.Activation(xs[0], act_type=ACTIVATION[name])]
        case name:
            slope = case.parameters.get("a", 0)
            return [nd.LeakyReLU(xs[0], act_type=LEAKY_RELU[name], slope=slope)]


def in_f64(case: Case) -> dict[str, Array]:
    given = {
        name: nd.array(numpy.reshape(array.values, array.dims), dtype="float64")
        for name, array in case.inputs.items()
    }
    sources, dys = case.family("x") + case.family("slope"), case.family("dy")
    for name in sources:
        given[name].attach_grad()
    with autograd.record():
        ys = forward(case, given)
    autograd.backward(ys, [given[name] for name in dys])
    results = {name[1:]: y for name, y in zip(dys, ys, strict=True)}
    results |= {f"d{name}": given[name].grad for name in sources}
    return {
        name: Array(list(array.shape), array.asnumpy().flatten().tolist())
        for name, array in results.items()
    }


if __name__ == "__main__":
    versions = f"MXNet {mxnet.__version__} with NumPy {numpy.__version__}"
    chosen = [
        c
        for c in shared_cases()
        if is_expressible(c) and c.name.removesuffix("_dy") not in SPECIAL_VALUES
    ]
    write("mxnet.txt", versions, chosen, in_f64)
