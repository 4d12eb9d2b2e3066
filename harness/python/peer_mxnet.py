"""MXNet: imperative operators with given outputs, and the gradients beneath autograd."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from job import Job, Skip, Variants

# Read on import. The default engine returns before the work is done, and hands each
# call to another thread; and MXNet would otherwise use half of the cores.
os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
os.environ["MXNET_OMP_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"]

import mxnet

VERSION = str(mxnet.__version__)


def prepare(job: Job) -> Variants:
    inputs, outputs = (
        [mxnet.nd.from_numpy(array, zero_copy=True) for array in arrays]
        for arrays in job.arrays()
    )

    def way(name: str, *arguments: object, **options: object) -> Variants:
        # What the generated wrappers end in. Some gradients' wrappers take no inputs.
        invoke = mxnet.nd.register._imperative_invoke
        handle = ctypes.c_void_p()
        mxnet.base.check_call(
            mxnet.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle))
        )
        keys, values = list(options), list(options.values())
        return {
            name: partial(
                invoke, handle.value, arguments, keys, values, outputs, False, False
            )
        }

    x, dy = inputs[0], inputs[-1]
    leaky = {"act_type": "leaky", "slope": job.leaky_slope}
    # Lazy, since some gradients need what autograd would have saved from the forward pass.
    ways: dict[str, Callable[[], Variants]]
    if job.is_backward:

        def split() -> Variants:
            starts = (0, *accumulate(job.part_lengths()[:-1]))
            # The gradient takes the forward inputs, for their shapes.
            parts = [output.copy() for output in outputs]
            gradient = way(
                "_backward_Concat", dy, *parts, dim=job.axis, num_args=len(parts)
            )
            return gradient | way("_split_v2", dy, axis=job.axis, indices=starts)

        ways = {
            "concat": split,
            "softmax": lambda: way("_backward_softmax", dy, x, axis=job.axis),
            "log_softmax": lambda: way("_backward_log_softmax", dy, x, axis=job.axis),
            "relu": lambda: way("_backward_relu", dy, x),
            "leaky_relu": lambda: way("_backward_LeakyReLU", dy, x, x, **leaky),
            "sigmoid": lambda: way("_backward_sigmoid", dy, x.sigmoid()),
            "tanh": lambda: way("_backward_tanh", dy, x.tanh()),
        }
    else:

        def either() -> Variants:
            return way(job.op, x) | way("Activation", x, act_type=job.op)

        ways = {
            "concat": lambda: way(
                "Concat", *inputs, dim=job.axis, num_args=len(inputs)
            ),
            "softmax": lambda: way("softmax", x, axis=job.axis),
            "log_softmax": lambda: way("log_softmax", x, axis=job.axis),
            "relu": either,
            "sigmoid": either,
            "tanh": either,
            "softplus": lambda: way("Activation", x, act_type="softrelu"),
            "leaky_relu": lambda: way("LeakyReLU", x, **leaky),
            "elu": lambda: way("LeakyReLU", x, act_type="elu", slope=job.elu_alpha),
            "selu": lambda: way("LeakyReLU", x, act_type="selu"),
            "gelu": lambda: way("LeakyReLU", x, act_type="gelu"),
        }
    if job.op not in ways:
        raise Skip("no counterpart for this activation")
    return ways[job.op]()
