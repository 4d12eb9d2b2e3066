"""Writes golden.txt, with ONNX Runtime's results for ONNX's quantised operators.

Run it with numpy, onnx and onnxruntime installed, on a CPU with VNNI: python tests/int8/golden.py
Without VNNI, ONNX Runtime's own products of u8 and i8 saturate.

A case is a line with its operator, and then a line for each attribute and tensor: its name, its
type, its dims joined by x, and its values.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

Array: TypeAlias = NDArray[Any]
U8, I8 = np.uint8, np.int8
# ONNX Runtime has these pairs of types for x and the weights. y has that of x.
TYPES: list[tuple[Any, Any]] = [(U8, I8), (U8, U8), (I8, I8)]

random = np.random.default_rng(0)


def integers(dtype: Any, *dims: int) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(
        random.integers(limits.min, limits.max, dims, dtype, endpoint=True)
    )


def scales(near: float, *dims: int) -> Array:
    return np.asarray(near * random.uniform(0.7, 1.4, dims), np.float32)


def quantised(name: str, dtype: Any, dims: list[int], near: float) -> dict[str, Array]:
    return {name: integers(dtype, *dims), **scale_of(name, dtype, near)}


def scale_of(name: str, dtype: Any, near: float) -> dict[str, Array]:
    """The zero point lies near the middle, so that few results saturate."""
    zero_point = np.iinfo(dtype).min + random.integers(100, 156)
    return {
        f"{name}_scale": scales(near),
        f"{name}_zero": np.asarray(zero_point, dtype),
    }


def case(
    operator: str, inputs: dict[str, Array], domain: str = "", **attributes: Any
) -> str:
    node = helper.make_node(operator, list(inputs), ["y"], domain=domain, **attributes)
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape
        )
        for name, it in inputs.items()
    ]
    graph = helper.make_graph(
        [node], "case", declared, [helper.make_empty_tensor_value_info("y")]
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    settings = {name: np.asarray(value, np.int32) for name, value in attributes.items()}
    lines = [
        " ".join(
            [
                name,
                it.dtype.name,
                "x".join(map(str, it.shape)) or "-",
                *map(str, it.flat),
            ]
        )
        for name, it in {**settings, **inputs, "y": y}.items()
    ]
    return "\n".join([operator, *lines])


def conversions() -> Iterator[str]:
    for dtype in U8, I8:
        for axis, count in (1, ()), (1, (3,)), (0, (2,)), (-1, (7,)):
            scale = {"x_scale": scales(0.02, *count), "x_zero": integers(dtype, *count)}
            ties = np.float32(scale["x_scale"].flat[0] / 2) * integers(I8, 2, 3, 7)
            x = np.where(
                random.random(ties.shape) < 0.5, ties, random.normal(0, 2, ties.shape)
            )
            yield case(
                "QuantizeLinear", {"x": x.astype(np.float32), **scale}, axis=axis
            )
            yield case(
                "DequantizeLinear", {"x": integers(dtype, 2, 3, 7), **scale}, axis=axis
            )


def convolutions() -> Iterator[str]:
    shapes: list[tuple[list[int], list[int], dict[str, Any]]] = [
        ([1, 3, 9, 9], [8, 3, 5, 5], {"strides": [2, 2], "pads": [2, 2, 2, 2]}),
        ([2, 8, 4, 4], [16, 8, 1, 1], {}),
        ([1, 6, 5, 5], [6, 1, 3, 3], {"group": 6, "pads": [1, 1, 1, 1]}),
        ([1, 4, 11], [6, 2, 3], {"group": 2, "dilations": [2], "pads": [3, 0]}),
        ([1, 4, 3, 3, 3], [3, 4, 2, 2, 2], {"pads": [1, 0, 0, 0, 1, 1]}),
    ]
    for x_dims, w_dims, attributes in shapes:
        for x_type, w_type in TYPES:
            inputs = quantised("x", x_type, x_dims, 0.02) | quantised(
                "w", w_type, w_dims, 0.01
            )
            if w_type is I8:
                inputs |= {
                    "w_scale": scales(0.01, w_dims[0]),
                    "w_zero": np.zeros(w_dims[0], I8),
                }
            if (x_type, w_type) == (U8, I8) and w_dims[1] != 3:
                inputs["x_zero"] = np.asarray(0, U8)
            inputs |= scale_of("y", x_type, 0.03 * np.sqrt(np.prod(w_dims[1:])))
            inputs["bias"] = random.integers(-9000, 9000, w_dims[0], np.int32)
            yield case("QLinearConv", inputs, **attributes)


def matmuls() -> Iterator[str]:
    for x_dims, w_dims in (
        ([5, 19], [19, 7]),
        ([2, 1, 3, 8], [3, 8, 4]),
        ([12], [12, 5]),
    ):
        for x_type, w_type in TYPES:
            inputs = quantised("x", x_type, x_dims, 0.02) | quantised(
                "w", w_type, w_dims, 0.01
            )
            if len(w_dims) == 2:
                columns = w_dims[1]
                inputs |= {
                    "w_scale": scales(0.01, columns),
                    "w_zero": integers(w_type, columns),
                }
            yield case("QLinearMatMul", inputs | scale_of("y", x_type, 0.15))


def others() -> Iterator[str]:
    window: dict[str, Any] = {
        "kernel_shape": [3, 3],
        "strides": [2, 2],
        "pads": [1, 1, 1, 1],
    }
    extra = "com.microsoft"
    for dtype in U8, I8:
        x, y = quantised("x", dtype, [1, 3, 6, 7], 0.02), scale_of("y", dtype, 0.01)
        yield case("MaxPool", {"x": x["x"]}, **window)
        for counts in 0, 1:
            yield case(
                "QLinearAveragePool", x | y, extra, count_include_pad=counts, **window
            )
        yield case("QLinearGlobalAveragePool", x | y, extra)
        parts = quantised("x", dtype, [2, 3, 4], 0.005) | quantised(
            "w", dtype, [2, 5, 4], 0.02
        )
        yield case("QLinearConcat", y | parts, extra, axis=1)


if __name__ == "__main__":
    cases = [*conversions(), *convolutions(), *matmuls(), *others()]
    Path(__file__).with_suffix(".txt").write_text("\n\n".join(cases) + "\n")
