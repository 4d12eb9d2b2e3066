"""What the timed forms of PyTorch's operators are made of."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from .forms import Tensor, torch
from .job import Allocating, Call, Job, Skip, Variants, in_sequence

# One of PyTorch's functions with all its arguments, so that no Python runs around it.
Bound = partial[Tensor]


class Tensors(dict[str, Tensor]):
    """A job's tensors in order, and by role."""

    def __init__(self, job: Job, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        slots = zip(job.inputs + job.outputs, inputs + outputs)
        super().__init__({slot.role: tensor for slot, tensor in slots})
        self.job, self.inputs, self.outputs = job, inputs, outputs

    def matrices(self, *roles: str) -> list[Tensor]:
        """Each with its leading dims as one, or None if the pass lacks it."""
        return [self[role].flatten(0, -2) if role in self else None for role in roles]

    def allocating(self, ways: Mapping[str, Call]) -> Variants:
        """For calls that return the outputs, or the only one, in place of writing them."""
        if self.job.is_in_place:
            raise Skip(f"no {self.job.op} in place in this pass")
        deliver = self._deliver
        return {
            name: Allocating(way, partial(deliver, way)) for name, way in ways.items()
        }

    def _deliver(self, call: Call) -> None:
        results = call()
        results = [results] if torch.is_tensor(results) else results
        results = [result for result in results if result is not None]
        for slot, output, result in zip(self.job.outputs, self.outputs, results):
            if slot.role in ("variance", "mean_square"):
                # PyTorch's norms keep the inverse of the deviation.
                result = result.float() ** -2 - self.job.epsilon
            # The result may be the output itself, which `copy_` refuses.
            output.copy_(result.reshape(slot.dims).clone())


def named(*calls: Bound) -> dict[str, Call]:
    """A variant for each call."""
    return {name_of(call): call for call in calls}


def chained(*calls: Bound) -> dict[str, Call]:
    """One variant that makes all the calls."""
    return in_sequence([(name_of(call), call) for call in calls])


def name_of(call: Bound) -> str:
    return call.func.__name__.removesuffix(".default")


def autograd(
    forward: Callable[..., Tensor], sources: Sequence[Tensor], dy: Tensor
) -> dict[str, Call]:
    """For a gradient that no single operator has. The forward pass is not timed."""
    leaves = [source.detach().requires_grad_() for source in sources]
    with torch.enable_grad():
        y = forward(*leaves)
    return {"autograd": partial(torch.autograd.grad, y, leaves, dy, retain_graph=True)}
