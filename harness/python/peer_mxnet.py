"""MXNet: imperative operators with given outputs, and the gradients beneath autograd."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from support.job import Call, Job, Skip, Slot, in_sequence

# Read on import. The default engine returns before the work is done, and hands each
# call to another thread; and MXNet would otherwise use half of the cores.
os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
os.environ["MXNET_OMP_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"]

import mxnet
import numpy

VERSION = str(mxnet.__version__)

DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64"}

Ways = dict[str, Call]


def bound(
    name: str, inputs: Sequence[Any], outputs: list[Any], **options: object
) -> tuple[str, Call]:
    # What the generated wrappers end in. Some gradients' wrappers take no inputs.
    invoke = mxnet.nd.register._imperative_invoke
    handle = ctypes.c_void_p()
    mxnet.base.check_call(
        mxnet.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle))
    )
    keys, values = list(options), list(options.values())
    return name, partial(
        invoke, handle.value, inputs, keys, values, outputs, False, False
    )


def reorder(job: Job, x: Any, y: Any) -> Ways:
    axes, dtype = job.transposition(), DTYPES[job.outputs[0].element]
    if axes is None:
        return in_sequence([bound("Cast", [x], [y], dtype=dtype)])
    steps = []
    if x.dtype != y.dtype:
        converted = x.astype(dtype)
        steps.append(bound("Cast", [x], [converted], dtype=dtype))
        x = converted
    return in_sequence([*steps, bound("transpose", [x], [y], axes=tuple(axes))])


def prepare(job: Job) -> Ways:
    def view(slot: Slot) -> Any:
        if slot.element not in DTYPES:
            raise Skip(f"no {slot.element} on memory that it does not own")
        dims, dtype = job.stored_dims(slot), DTYPES[slot.element]
        array: Any = numpy.ndarray(dims, dtype, job.memory, slot.offset)
        return mxnet.nd.from_numpy(array, zero_copy=True)

    outputs = list(map(view, job.outputs))
    # It recognises a call in place by the array, not by the address.
    inputs = [
        outputs[0] if slot.offset == job.outputs[0].offset else view(slot)
        for slot in job.inputs
    ]

    def way(name: str, *arguments: object, **options: object) -> Ways:
        return dict([bound(name, arguments, outputs, **options)])

    x, dy = inputs[0], inputs[-1]
    if job.op == "reorder":
        return reorder(job, x, outputs[0])
    softmax: dict[str, object] = {"axis": job.axis}
    if job.temperature != 1:
        softmax["temperature"] = job.temperature
    # The activations that are kinds of its LeakyReLU.
    rectifiers: dict[str, dict[str, object]] = {
        "leaky_relu": {"act_type": "leaky", "slope": job.a},
        "elu": {"act_type": "elu", "slope": job.a},
        "selu": {"act_type": "selu"},
        "gelu": {"act_type": "gelu"},
        "prelu": {"act_type": "prelu"},
    }
    if job.op in rectifiers:
        options = rectifiers[job.op]
        if not job.is_backward:
            return way("LeakyReLU", *inputs, **options)
        if job.op == "prelu" and job.is_in_place:
            raise Skip("in place, prelu overwrites dy before it sums over it")
        if job.is_from_output and (job.op, job.element) == ("elu", "f32"):
            raise Skip("in f32, its gradient of elu reads x")
        # It takes both x and y, but the cases left need no more of x than the sign of y.
        y = x if job.is_from_output else mxnet.nd.LeakyReLU(*inputs[:-1], **options)
        return way("_backward_LeakyReLU", dy, *inputs[:-1], y, **options)
    # Lazy, since some gradients need what autograd would have saved from the forward pass.
    ways: dict[str, Callable[[], Ways]]
    if job.is_backward:

        def split() -> Ways:
            starts = (0, *accumulate(job.part_lengths()[:-1]))
            # The gradient takes the forward inputs, for their shapes.
            parts = [output.copy() for output in outputs]
            gradient = way(
                "_backward_Concat", dy, *parts, dim=job.axis, num_args=len(parts)
            )
            return gradient | way("_split_v2", dy, axis=job.axis, indices=starts)

        def through_output() -> Ways:
            gradient = f"_backward_{job.op}"
            if job.is_from_output:
                return way(gradient, dy, x)
            # It takes y only, so making y is part of the job. In place, dx holds dy.
            y = x.copy() if job.is_in_place else outputs[0]
            return in_sequence(
                [bound(job.op, [x], [y]), bound(gradient, [dy, y], outputs)]
            )

        ways = {
            "concat": split,
            "softmax": lambda: way("_backward_softmax", dy, x, **softmax),
            "log_softmax": lambda: way("_backward_log_softmax", dy, x, **softmax),
            "relu": lambda: way("_backward_relu", dy, x),
            "sum": lambda: in_sequence(
                [bound("_copyto", [dy], [term]) for term in outputs]
            ),
            "softplus": lambda: way(
                "_backward_Activation",
                dy,
                mxnet.nd.Activation(x, "softrelu"),
                x,
                act_type="softrelu",
            ),
            "sigmoid": through_output,
            "tanh": through_output,
        }
    else:

        def either() -> Ways:
            return way(job.op, x) | way("Activation", x, act_type=job.op)

        ways = {
            "concat": lambda: way(
                "Concat", *inputs, dim=job.axis, num_args=len(inputs)
            ),
            "softmax": lambda: way("softmax", x, **softmax),
            "log_softmax": lambda: way("log_softmax", x, **softmax),
            "relu": either,
            "sigmoid": either,
            "tanh": either,
            "softplus": lambda: way("Activation", x, act_type="softrelu"),
            "sum": lambda: way("add_n", *inputs, num_args=len(inputs)),
        }
    if job.op not in ways:
        raise Skip(f"no {job.op}")
    return ways[job.op]()
