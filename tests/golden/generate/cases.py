"""The golden cases, and the text format of their results. No framework is needed here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "data"

NAN, INF = math.nan, math.inf
HUGE = 226 * 2.0**120  # 3.004e38, which bf16 holds too
DENORMAL = 2.0**-130  # in f32 and in bf16

# Each group is a case of its own, since a case runs only in the types that hold its inputs.
SPECIAL_VALUES = {
    "non_finite": [NAN, INF, -INF, 0.0, -0.0],
    "extreme": [HUGE, -HUGE, DENORMAL, -DENORMAL],
    "f16_extreme": [65504.0, -65504.0, 2.0**-24, -(2.0**-24)],
    "smallest": [2.0**-149, -(2.0**-149)],
}
ORDINARY_VALUES = [0.0] + [
    sign * x
    for x in (0.0625, 0.75, 1.5, 3.0, 6.0, 19.0, 21.0, 100.0)
    for sign in (1, -1)
]
ACTIVATIONS: list[tuple[str, dict[str, float]]] = [
    *((name, {}) for name in ("relu", "selu", "gelu", "gelu_tanh", "sigmoid")),
    *((name, {}) for name in ("log_sigmoid", "tanh", "softplus", "mish", "silu")),
    *(("leaky_relu", {"a": a}) for a in (0.25, -0.5, 2.0)),
    *(("elu", {"a": a}) for a in (1.0, -0.5)),
]


@dataclass
class Array:
    dims: list[int]
    values: list[float]


@dataclass
class Case:
    """The inputs `x`, `x1`, ... get the gradients `dx`, `dx1`, ...; likewise `y` and `dy`."""

    operator: str
    name: str
    inputs: dict[str, Array]
    parameters: dict[str, float] = field(default_factory=dict)

    def family(self, prefix: str) -> list[str]:
        return [name for name in self.inputs if name.startswith(prefix)]


def uniform(seed: int) -> Iterator[float]:
    """Multiples of 2^-23 in [-1, 1), which f32 holds. `accuracy.rs` has the same generator."""
    state = seed
    while True:
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        yield (state >> 40) / 2**23 - 1


def coarse(dims: list[int], seed: int, limit: int = 4, steps: int = 16) -> Array:
    """Multiples of 1/steps, which every float type holds."""
    draws = uniform(seed)
    return Array(
        dims,
        [round(next(draws) * limit * steps) / steps for _ in range(math.prod(dims))],
    )


def vector(values: list[float]) -> Array:
    return Array([len(values)], values)


def activation_cases() -> Iterator[Case]:
    for operator, parameters in ACTIVATIONS:
        for name, x in {"ordinary": ORDINARY_VALUES, **SPECIAL_VALUES}.items():
            dy = [(0.5, -1.0, 0.75)[i % 3] for i in range(len(x))]
            yield Case(operator, name, {"x": vector(x), "dy": vector(dy)}, parameters)
        x, dy = [1.0] * 3 + [-1.0] * 3, [NAN, INF, -INF] * 2
        yield Case(
            operator, "non_finite_dy", {"x": vector(x), "dy": vector(dy)}, parameters
        )


def prelu_cases() -> Iterator[Case]:
    dims = [2, 3, 4]
    for name, slope in {"shared": [1], "per_channel": [3], "per_element": dims}.items():
        inputs = {
            "x": coarse(dims, 1),
            "slope": coarse(slope, 2),
            "dy": coarse(dims, 3),
        }
        yield Case("prelu", name, inputs)
    for name, x in SPECIAL_VALUES.items():
        slopes, dy = vector([0.25] * len(x)), vector([0.5] * len(x))
        yield Case("prelu", name, {"x": vector(x), "slope": slopes, "dy": dy})


def softmax_cases() -> Iterator[Case]:
    def lanes(*rows: list[float]) -> Array:
        return Array([len(rows), len(rows[0])], [x for row in rows for x in row])

    cube, plain = coarse([2, 3, 4], 1), [1.0, 2.0, 3.0]
    huge = lanes([HUGE, -HUGE, 0], [HUGE, HUGE, 0], [-HUGE] * 3)
    table: list[tuple[str, Array, int, float, dict[str, Array]]] = [
        ("first_axis", cube, 0, 1, {}),
        ("middle_axis", cube, 1, 1, {}),
        ("last_axis", coarse([2, 19], 2), -1, 1, {}),
        ("scalar", Array([], [3.0]), 0, 1, {}),
        ("cold", cube, -1, 0.7, {}),
        ("hot", cube, 1, 8, {}),
        ("mask", cube, -1, 0.7, {"mask": Array([2, 1, 4], [1, 0, 1, 1, 0, 0, 1, 0])}),
        ("lengths", cube, 1, 1, {"lengths": Array([2, 4], [1, 2, 3, 3, 2, 1, 3, 2])}),
        ("masked_nan", lanes([NAN, 1, INF, 2]), -1, 1, {"mask": lanes([0, 1, 0, 1])}),
        ("all_masked", lanes(plain, plain), -1, 1, {"mask": lanes([0] * 3, [1] * 3)}),
        ("zero_length", lanes(plain, plain), -1, 1, {"lengths": vector([0, 2])}),
        ("nan", lanes([1, NAN, 2], plain), -1, 1, {}),
        ("infinity", lanes([1, INF, 2], plain), -1, 1, {}),
        ("only_minus_infinity", lanes([-INF] * 3, plain), -1, 1, {}),
        ("minus_infinity", lanes([1, -INF, 2], [-INF, -INF, 0]), -1, 1, {}),
        ("tiny", lanes([0.0, -0.0, DENORMAL, -DENORMAL]), -1, 1, {}),
        ("huge", huge, -1, 1, {}),
        ("huge_cold", huge, -1, 0.5, {}),
        ("huge_hot", huge, -1, 4, {}),
    ]
    for operator in ("softmax", "log_softmax"):
        for name, x, axis, temperature, limit in table:
            inputs = {"x": x, **limit, "dy": coarse(x.dims, 3, 1)}
            yield Case(
                operator, name, inputs, {"axis": axis, "temperature": temperature}
            )


def copy_cases() -> Iterator[Case]:
    def numbered(prefix: str, shapes: list[list[int]]) -> dict[str, Array]:
        return {f"{prefix}{i}": coarse(dims, 10 + i) for i, dims in enumerate(shapes)}

    parts, joined = [[2, 1, 3], [2, 0, 3], [2, 2, 3]], coarse([2, 3, 3], 1)
    equal = numbered("x", [[2, 3]] * 3)
    yield Case(
        "concat", "middle_axis", {**numbered("x", parts), "dy": joined}, {"axis": 1}
    )
    yield Case("concat", "last_axis", {**equal, "dy": coarse([2, 9], 1)}, {"axis": -1})
    yield Case(
        "stack", "first_axis", {**equal, "dy": coarse([3, 2, 3], 1)}, {"axis": 0}
    )
    yield Case("stack", "last_axis", {**equal, "dy": joined}, {"axis": -1})
    yield Case(
        "split", "middle_axis", {"x": joined, **numbered("dy", parts)}, {"axis": 1}
    )
    thirds = {"x": joined, **numbered("dy", [[2, 3, 1]] * 3)}
    yield Case("split", "last_axis", thirds, {"axis": -1})
    yield Case("sum", "three_terms", {**equal, "dy": coarse([2, 3], 1)})
    for name, values in SPECIAL_VALUES.items():
        x, twice = vector(values), vector(values * 2)
        yield Case("concat", name, {"x0": x, "x1": x, "dy": twice}, {"axis": 0})
        yield Case("split", name, {"x": twice, "dy0": x, "dy1": x}, {"axis": 0})
        yield Case("sum", name, {"x0": x, "x1": x, "dy": x})


def attention_cases() -> Iterator[Case]:
    dims = [2, 3, 5]
    forms = {
        "bias": coarse([1, 3, 5], 4),
        "temperatures": Array([2, 1], [0.5, 3]),
        "lengths": Array([2, 1], [5, 2]),
    }
    hidden = Array([1, 1, 5], [0, -INF, 1, -INF, -INF])
    table: list[tuple[str, dict[str, Array], dict[str, float]]] = [
        ("causal", {}, {"causal": 0}),
        ("bias", {"bias": forms["bias"]}, {}),
        ("bias_of_minus_infinity", {"bias": hidden}, {}),
        ("temperatures", {"temperatures": forms["temperatures"]}, {}),
        ("all_forms", forms, {"causal": 2}),
    ]
    for operator in ("softmax", "log_softmax"):
        for name, held, causal in table:
            inputs = {"x": coarse(dims, 1), **held, "dy": coarse(dims, 3, 1)}
            yield Case(operator, name, inputs, {"axis": -1, "temperature": 2, **causal})


def arithmetic_cases() -> Iterator[Case]:
    # Halves with no 0 among them, which often tie.
    def operand(dims: list[int], seed: int) -> Array:
        return Array(dims, [x + 0.5 for x in coarse(dims, seed, 2, 1).values])

    special = [NAN, INF, -INF, 0.0, 2.0]
    pairs = {
        "x0": vector([x for x in special for _ in special]),
        "x1": vector(special * len(special)),
        "dy": vector([0.5] * len(special) ** 2),
    }
    for operator in ("add", "subtract", "multiply", "divide", "min", "max"):
        for name, a, b in [
            ("equal_dims", [2, 3, 4], [2, 3, 4]),
            ("bias", [2, 3, 4], [4]),
            ("both_broadcast", [3, 1], [2, 1, 4]),
            ("scalar_first", [], [2, 3, 4]),
        ]:
            dy = coarse([2, 3, 4], 3, 1)
            yield Case(
                operator, name, {"x0": operand(a, 1), "x1": operand(b, 2), "dy": dy}
            )
        yield Case(operator, "non_finite", pairs)


def loss_cases() -> Iterator[Case]:
    """A reduction is 0 for none, 1 for the mean and 2 for the sum."""
    labels = [2, -100, 0, 4, 1, 1]
    for name, dims, ignored, smoothing in [
        ("plain", [6, 5], -100, 0),
        ("smoothed", [6, 19], -100, 0.1),
        ("image", [2, 5, 3], 1, 0.25),
    ]:
        lanes = [dims[0], *dims[2:]]
        given = Array(lanes, [ignored if x < 0 else x for x in labels])
        for reduction in range(3):
            dy = coarse([] if reduction else lanes, 3, 1)
            parameters = {
                "axis": 1,
                "reduction": reduction,
                "ignored": ignored,
                "smoothing": smoothing,
            }
            yield Case(
                "cross_entropy",
                name,
                {"x": coarse(dims, 1), "labels": given, "dy": dy},
                parameters,
            )


def shared_cases() -> list[Case]:
    """Those that MXNet may be able to express."""
    return [*softmax_cases(), *activation_cases(), *prelu_cases(), *copy_cases()]


def pytorch_cases() -> list[Case]:
    return [*shared_cases(), *attention_cases(), *arithmetic_cases(), *loss_cases()]


def number(value: float) -> str:
    """The shortest text that reads back as the same f64."""
    return repr(float(value)).removesuffix(".0")


def write(
    file: str,
    versions: str,
    cases: Iterable[Case],
    compute: Callable[[Case], dict[str, Array]],
) -> None:
    lines = [f"# Generated by {versions}. See ../README.md."]
    for case in cases:
        parameters = [
            f"{key}={number(value)}" for key, value in case.parameters.items()
        ]
        lines += ["", " ".join([case.operator, case.name, *parameters])]
        for mark, arrays in (("<", case.inputs), (">", compute(case))):
            for name, array in arrays.items():
                dims = f"[{','.join(map(str, array.dims))}]"
                lines.append(" ".join([mark, name, dims, *map(number, array.values)]))
    (DATA / file).write_text("\n".join(lines) + "\n")
