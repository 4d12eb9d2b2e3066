"""Writes mxnet.txt: a second opinion, from MXNet's own kernels in f64, on the ordinary cases."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "catalog/python"))

import mxnet
import numpy
from data_file import arrays, write
from mxnet import autograd, nd
from mxnet.ndarray import NDArray
from operators import ALSO_IN_MXNET, cases_of
from support.cases import SPECIAL_VALUES, Array, Case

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
        case.op in ABSENT
        or case.name == "per_element"
        or "mask" in case.inputs
        or (case.op == "log_softmax" and "lengths" in case.inputs)
        or any(not array.dims or 0 in array.dims for array in case.inputs.values())
    )


def forward(case: Case, given: dict[str, NDArray]) -> list[NDArray]:
    xs = [given[name] for name in case.names("x")]
    axis = case.settings.get("axis")
    match case.op:
        case "softmax" | "log_softmax":
            options = {"axis": axis, "temperature": case.settings["temperature"]}
            if "lengths" in given:
                options |= {
                    "length": given["lengths"].astype("int32"),
                    "use_length": True,
                }
            return [getattr(nd, case.op)(xs[0], **options)]
        case "prelu":
            return [nd.LeakyReLU(xs[0], given["slope"], act_type="prelu")]
        case "concat":
            return [nd.concat(*xs, dim=axis)]
        case "stack":
            return [nd.stack(*xs, axis=axis)]
        case "split":
            return list(nd.split(xs[0], len(case.names("dy")), axis=axis))
        case "sum":
            return [nd.add_n(*xs)]
        case name if name in ACTIVATION:
            return [nd.Activation(xs[0], act_type=ACTIVATION[name])]
        case name:
            slope = case.settings.get("a", 0)
            return [nd.LeakyReLU(xs[0], act_type=LEAKY_RELU[name], slope=slope)]


def in_f64(case: Case) -> dict[str, Array]:
    given = {
        name: nd.array(numpy.reshape(array.values, array.dims), dtype="float64")
        for name, array in case.inputs.items()
    }
    sources, dys = case.names("x", "slope"), case.names("dy")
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
        for c in cases_of(ALSO_IN_MXNET)
        if is_expressible(c) and c.name.removesuffix("_dy") not in SPECIAL_VALUES
    ]
    write("mxnet.txt", versions, chosen, lambda case: arrays(case, in_f64(case)))
