"""Writes pytorch.txt, the results in f64, and pytorch-errors.txt, PyTorch's own error in f32."""

import math
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "catalog/python"))

import torch
from data_file import arrays, number, write
from operators import FAMILY_OF, core_cases
from support.cases import Array, Case, Dims, uniform
from support.forms import Results

VERSIONS = f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})"

torch.set_num_threads(1)


def run(case: Case, dtype: torch.dtype) -> Results:
    """The results of the forward pass and, if the case has a dy, the gradients."""
    op, _, activation = case.op.partition("+")
    family, dys = FAMILY_OF[op], case.names("dy")
    given = {
        name: torch.tensor(array.values, dtype=dtype).reshape(array.dims)
        for name, array in case.inputs.items()
    }
    sources = case.names(*family.DIFFERENTIATED)
    leaves = [given[name].requires_grad_() for name in sources]
    results = family.pytorch(op, {**given, **case.settings, "activation": activation})
    if dys:
        ys = [results[name.removeprefix("d")] for name in dys]
        gradients = torch.autograd.grad(ys, leaves, [given[name] for name in dys])
        results |= {f"d{name}": gradient for name, gradient in zip(sources, gradients)}
    return {name: result.detach() for name, result in results.items()}


def in_f64(case: Case) -> dict[str, Array]:
    results = run(case, torch.float64).items()
    return {name: Array(list(t.shape), t.flatten().tolist()) for name, t in results}


def accuracy_cases() -> Iterator[Case]:
    """Cases whose inputs `accuracy.rs` makes again from their dims and `scale`."""

    def drawn(dims: Dims, seed: int, scale: float = 1) -> Array:
        return Array(dims, [scale * u for u in islice(uniform(seed), math.prod(dims))])

    def case(op: str, dims: Dims, scale: float, **settings: float) -> Case:
        inputs = {"x": drawn(dims, 1, scale), "dy": drawn(dims, 2)}
        if op == "prelu":
            inputs["slope"] = drawn(dims[1:2], 3)
        return Case(op, "x".join(map(str, dims)), inputs, scale=scale, **settings)

    for op in ("softmax", "log_softmax"):
        for dims, axis, scale, temperature in [
            ([8192, 2], 1, 8, 1),
            ([2048, 10], 1, 8, 1),
            ([32, 1000], 1, 1, 1),
            ([32, 1000], 1, 8, 1),
            ([32, 1000], 1, 32, 1),
            ([32, 1000], 1, 8, 0.7),
            ([4, 50257], 1, 8, 1),
            ([1, 600000], 1, 8, 1),
            ([2, 21, 1000], 1, 8, 1),
            ([20000, 5], 0, 8, 1),
        ]:
            yield case(op, dims, scale, axis=axis, temperature=temperature)
    yield case("leaky_relu", [20000], 8, a=0.01)
    yield case("prelu", [4, 16, 2000], 8)
    yield case("prelu", [4000, 16], 8)


def errors(case: Case) -> Iterable[str]:
    rounded = run(case, torch.float32)
    for name, want in run(case, torch.float64).items():
        error = (rounded[name].double() - want).abs()
        # A probability matters however small it is; the other results are sums that may cancel.
        is_relative = (case.op, name) == ("softmax", "y")
        error /= want.abs() if is_relative else want.abs().max()
        yield f"> {name} [2] {error.max().item():.3e} {number(want.norm().item())}"


if __name__ == "__main__":
    write("pytorch.txt", VERSIONS, core_cases(), lambda c: arrays(c, in_f64(c)))
    write("pytorch-errors.txt", VERSIONS, list(accuracy_cases()), errors)
