"""Finds an operator's file by its name, and lists the golden cases in their files' order.

Every file loads without any framework, since each peer's Python has only its own.
"""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import activation
import softmax
from support.cases import Case
from support.forms import Given, Node, Results
from support.job import Job, Skip, Variants
from support.timing import Tensors


class Family(Protocol):
    """What the file of an operator, or of a few that are alike, defines."""

    @property
    def NAMES(self) -> Sequence[str]:
        """The operators, as the golden files and the harness call them."""

    @property
    def DIFFERENTIATED(self) -> Sequence[str]:
        """How the names of the inputs that get a gradient start."""

    def pytorch(self, op: str, given: Given) -> Results:
        """The forward pass with any settings, in a form that autograd can follow."""

    def timed(self, job: Job, tensors: Tensors) -> Variants:
        """PyTorch's fastest ways: beneath autograd, and into the outputs if it can."""

    def onnx(self, job: Job) -> list[Node]:
        """The nodes of an exported model, each of which feeds the next."""

    def cases(self) -> Iterable[Case]:
        """The golden cases. A layer's lack dy, which is drawn once y's dims are known."""


def families(*files: str) -> list[Family]:
    modules = map(import_module, files)
    return [cast(Family, module) for module in modules if hasattr(module, "NAMES")]


ALSO_IN_MXNET = families("softmax", "activation", "prelu", "copies")
OTHERS = families("arithmetic", "loss")
# Every other file that names operators holds layers.
FILES = sorted(path.stem for path in Path(__file__).parent.glob("*.py"))
LAYERS = [it for it in families(*FILES) if it not in ALSO_IN_MXNET + OTHERS]
FAMILY_OF = {
    name: family for family in ALSO_IN_MXNET + OTHERS + LAYERS for name in family.NAMES
}


def family_of(job: Job) -> Family:
    if job.op not in FAMILY_OF:
        raise Skip(f"no {job.op}")
    return FAMILY_OF[job.op]


def cases_of(families: list[Family]) -> list[Case]:
    return [case for family in families for case in family.cases()]


def core_cases() -> list[Case]:
    further = *softmax.attention_cases(), *cases_of(OTHERS), *activation.further_cases()
    return [*cases_of(ALSO_IN_MXNET), *further]


def layer_cases_without_gradients() -> list[Case]:
    listings = [getattr(family, "forward_cases", list) for family in LAYERS]
    return [case for listing in listings for case in listing()]
