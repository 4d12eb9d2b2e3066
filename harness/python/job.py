"""A case as the harness describes it, on memory that the harness shares."""

import mmap
from collections.abc import Callable
from typing import Any

Call = Callable[[], object]

# The ways in which a library can do a job, by name. The fastest one is timed.
Variants = dict[str, Call]


class Skip(Exception):
    """The library has no way to do the job."""


class Job:
    def __init__(self, request: dict[str, Any]) -> None:
        self.op: str = request["op"]
        self.is_backward: bool = request["pass"] == "backward"
        self.axis: int = request["axis"]
        self.element: str = request["element"]
        self.format: str = request["format"]
        self.threads: int = request["threads"]
        self.leaky_slope: float = request["leaky_slope"]
        self.elu_alpha: float = request["elu_alpha"]
        self.inputs: list[dict[str, Any]] = request["inputs"]
        self.outputs: list[dict[str, Any]] = request["outputs"]
        with open(request["memory"], "r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

    def part_lengths(self) -> list[int]:
        """The length of each part of a concat along its axis."""
        parts = self.outputs if self.is_backward else self.inputs
        return [part["dims"][self.axis] for part in parts]

    def arrays(self) -> tuple[list[Any], list[Any]]:
        """The inputs and the outputs as NumPy arrays, without a copy."""
        import numpy

        dtype = {"f16": "float16", "f32": "float32", "f64": "float64"}.get(self.element)
        if dtype is None or self.format != "plain":
            raise Skip("plain f16, f32 and f64 only")

        def view(slot: dict[str, Any]) -> Any:
            return numpy.ndarray(slot["dims"], dtype, self.memory, slot["offset"])

        return list(map(view, self.inputs)), list(map(view, self.outputs))
