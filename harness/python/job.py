"""A case as the harness describes it, on memory that the harness shares."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Call = Callable[[], object]


@dataclass
class Allocating:
    """A call that cannot be given its outputs, and how to copy its results into them."""

    call: Call
    deliver: Call


# The ways in which a library can do a job, by name. The fastest one is timed.
Variants = dict[str, Call | Allocating]


class Skip(Exception):
    """The library has no way to do the job."""


def in_sequence(ways: Sequence[tuple[str, Call]]) -> Variants:
    """One variant that makes the named calls one after another."""
    if len(ways) == 1:
        return dict(ways)
    calls = [call for _, call in ways]

    def call_all() -> None:
        for call in calls:
            call()

    return {" + ".join(dict.fromkeys(name for name, _ in ways)): call_all}


class Layer:
    """What only the job of a layer has. Its tensors are known by their roles."""

    def __init__(self, request: dict[str, Any]) -> None:
        layer = request["layer"]
        self.kernel, self.stride, self.padding, self.dilation = (
            [axis[size] for axis in layer["axes"]]
            for size in ("kernel", "stride", "padding", "dilation")
        )
        self.groups: int = layer["groups"]
        self.activation: str | None = layer["activation"]
        self.is_packed: bool = layer["is_packed"]
        self.is_training: bool = request["pass"] == "forward-training"
        self.epsilon: float = layer["epsilon"]


class Job:
    def __init__(self, request: dict[str, Any]) -> None:
        self.op: str = request["op"]
        self.is_backward: bool = request["pass"].startswith("backward")
        self.is_from_output: bool = request["pass"] == "backward-from-output"
        self.axis: int = request["axis"]
        self.temperature: float = request["temperature"]
        self.layer = Layer(request) if request["layer"] else None
        self.threads: int = request["threads"]
        self.leaky_slope: float = request["leaky_slope"]
        self.elu_alpha: float = request["elu_alpha"]
        self.inputs: list[dict[str, Any]] = request["inputs"]
        self.outputs: list[dict[str, Any]] = request["outputs"]
        self.element: str = self.inputs[0]["element"]
        self.formats: set[str] = {slot["format"] for slot in self.inputs + self.outputs}
        # In place, the input that is replaced is the first output too.
        self.is_in_place: bool = request["refill"] is not None
        self._refill: dict[str, int] = request["refill"]
        with open(request["memory"], "r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

    def refill(self) -> None:
        """Gives a call in place its input back."""
        self.memory.move(self._refill["to"], self._refill["from"], self._refill["size"])

    def part_lengths(self) -> list[int]:
        """The length of each part of a concat along its axis."""
        parts = self.outputs if self.is_backward else self.inputs
        return [part["dims"][self.axis] for part in parts]

    def memory_order(self, slot: dict[str, Any]) -> list[int]:
        """The axes of a tensor, from the outermost in memory to the innermost."""
        if slot["format"].startswith("blocked"):
            raise Skip("no blocked formats")
        axes = list(range(len(slot["dims"])))
        return axes if slot["format"] == "plain" else [0, *axes[2:], 1]

    def stored_dims(self, slot: dict[str, Any]) -> list[int]:
        """The dims for a library whose tensors are all row-major."""
        if self.op != "reorder" and self.formats != {"plain"}:
            raise Skip("plain tensors only, except in a reorder")
        return [slot["dims"][axis] for axis in self.memory_order(slot)]

    def transposition(self) -> list[int] | None:
        """For each stored axis of a reorder's output, that of its input, if they differ."""
        source, target = map(self.memory_order, self.inputs + self.outputs)
        return None if source == target else [source.index(axis) for axis in target]
