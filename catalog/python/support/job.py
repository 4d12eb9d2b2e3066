"""A case as the harness describes it, on memory that the harness shares."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Call = Callable[[], Any]


@dataclass
class Allocating:
    """A call that cannot be given its outputs, and how to copy its results into them."""

    call: Call
    deliver: Call


# The ways in which a library can do a job, by name. The fastest one is timed.
Variants = Mapping[str, Call | Allocating]


class Skip(Exception):
    """The library has no way to do the job."""


def in_sequence(ways: Sequence[tuple[str, Call]]) -> dict[str, Call]:
    """One variant that makes the named calls one after another."""
    if len(ways) == 1:
        return dict(ways)
    calls = [call for _, call in ways]

    def call_all() -> None:
        for call in calls:
            call()

    return {" + ".join(dict.fromkeys(name for name, _ in ways)): call_all}


@dataclass
class Slot:
    """Where a tensor lies in the shared memory. Its role is the catalog's name for it."""

    offset: int
    dims: list[int]
    strides: list[int]
    element: str
    format: str
    role: str

    def memory_order(self) -> list[int]:
        """The axes, from the outermost in memory to the innermost."""
        axes = list(range(len(self.dims)))
        return axes if self.format == "plain" else [0, *axes[2:], 1]


class Job:
    def __init__(self, request: dict[str, Any]) -> None:
        self.op: str = request["op"]
        self.is_backward: bool = request["pass"].startswith("backward")
        self.is_from_output: bool = request["pass"] == "backward-from-output"
        self.is_training: bool = request["pass"] == "forward-training"
        # The settings that the catalog's Rust is given. A flag has no numbers.
        self.settings: dict[str, list[float]] = request["settings"]
        self.axis = int(self.number("axis"))
        self.temperature = self.number("temperature")
        self.is_causal = "causal" in self.settings
        self.a = self.number("a")
        self.threads: int = request["threads"]
        self.inputs = [Slot(**slot) for slot in request["inputs"]]
        self.outputs = [Slot(**slot) for slot in request["outputs"]]
        self.element: str = request["element"]
        self.formats = {slot.format for slot in self.inputs + self.outputs}
        # In place, the input that is replaced is the first output too.
        self.is_in_place: bool = request["refill"] is not None
        self._refill: dict[str, int] = request["refill"]
        with open(request["memory"], "r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

        self.is_layer: bool = request["is_layer"]
        self.kernel: list[int] = request["kernel"]
        self.stride: list[int] = request["stride"]
        self.padding: list[int] = request["padding"]
        self.dilation: list[int] = request["dilation"]
        self.groups = int(self.number("groups", 1))
        self.activation: str | None = request["activation"]
        self.is_packed: bool = request["is_packed"]
        self.epsilon = self.number("epsilon")

    def number(self, setting: str, default: float = 0.0) -> float:
        return self.settings.get(setting, [default])[0]

    def integers(self, setting: str) -> list[int]:
        """The numbers of a setting, of which there are none if it is not given."""
        return [int(number) for number in self.settings.get(setting, [])]

    def refill(self) -> None:
        """Gives a call in place its input back."""
        self.memory.move(self._refill["to"], self._refill["from"], self._refill["size"])

    def slots(self, *roles: str) -> list[Slot]:
        """The tensors of these roles, without those that the job lacks."""
        slots = {slot.role: slot for slot in self.inputs + self.outputs}
        return [slots[role] for role in roles if role in slots]

    def part_lengths(self) -> list[int]:
        """The length of each part of a concat along its axis."""
        parts = self.outputs if self.is_backward else self.inputs
        return [part.dims[self.axis] for part in parts]

    def stored_dims(self, slot: Slot) -> list[int]:
        """The dims for a library whose tensors are all row-major."""
        if self.formats != {"plain"} and not (self.op == "reorder" or self.is_layer):
            raise Skip("plain tensors only, except in a reorder")
        return [slot.dims[axis] for axis in slot.memory_order()]

    def transposition(self) -> list[int] | None:
        """For each stored axis of a reorder's output, that of its input, if they differ."""
        source, target = map(Slot.memory_order, self.inputs + self.outputs)
        return None if source == target else [source.index(axis) for axis in target]
