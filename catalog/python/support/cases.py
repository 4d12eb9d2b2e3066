"""What golden cases are made of. No framework is needed here."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

Dims = list[int]
Setting = float | list[int]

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


@dataclass
class Array:
    dims: Dims
    values: list[float]


class Case:
    """The inputs `x`, `x1`, ... get the gradients `dx`, `dx1`, ...; likewise `y` and `dy`."""

    def __init__(
        self,
        op: str,
        name: str,
        inputs: Mapping[str, Dims | Array],
        **settings: Setting,
    ) -> None:
        """An input that is given by its dims is drawn. A setting that is a list is an input."""
        self.op, self.name, self.settings = op, name, settings
        self.inputs = {
            key: given if isinstance(given, Array) else integers(given, seed)
            for seed, (key, given) in enumerate(inputs.items(), 1)
        }
        for key, setting in settings.items():
            if isinstance(setting, list):
                self.inputs[key] = vector(*setting)

    def names(self, *prefixes: str) -> list[str]:
        return [name for name in self.inputs if name.startswith(prefixes)]


def uniform(seed: int) -> Iterator[float]:
    """Multiples of 2^-23 in [-1, 1), which f32 holds. `accuracy.rs` has the same generator."""
    state = seed
    while True:
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        yield (state >> 40) / 2**23 - 1


def coarse(dims: Dims, seed: int, limit: int = 4, steps: int = 16) -> Array:
    """Multiples of 1/steps, which every float type holds."""
    draws = islice(uniform(seed), math.prod(dims))
    return Array(dims, [round(draw * limit * steps) / steps for draw in draws])


def integers(dims: Dims, seed: int) -> Array:
    """Short to write, and large enough that 16 bits must round a sum of their products."""
    return coarse(dims, seed, limit=9, steps=1)


def vector(*values: float) -> Array:
    return Array([len(values)], [*values])


def rows(*values: list[float]) -> Array:
    return Array([len(values), len(values[0])], [x for row in values for x in row])
