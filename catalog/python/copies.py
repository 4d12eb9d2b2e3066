"""The operators that copy or add whole tensors: concat, stack, split, sum and reorder."""

from collections.abc import Iterator
from functools import partial

from support.cases import SPECIAL_VALUES, Array, Case, Dims, coarse, vector
from support.forms import ONNX_TYPES, Given, Node, Results, torch
from support.job import Job, Variants
from support.timing import Tensors, chained, named

NAMES = ("concat", "stack", "split", "sum", "reorder")
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    xs = [given[name] for name in given if name.startswith("x")]
    if op == "split":
        dys = [given[name] for name in given if name.startswith("dy")]
        parts = xs[0].split([dy.shape[given["axis"]] for dy in dys], given["axis"])
        return {f"y{index}": part for index, part in enumerate(parts)}
    if op in ("concat", "stack"):
        return {"y": getattr(torch, op)(xs, given["axis"])}
    return {"y": sum(xs[1:], xs[0])}


def timed(job: Job, tensors: Tensors) -> Variants:
    inputs, outputs = tensors.inputs, tensors.outputs
    if job.op == "concat":
        return timed_concat(job, tensors)
    if len(inputs) == 1:
        return chained(*(partial(output.copy_, inputs[0]) for output in outputs))
    first = partial(torch.add, *inputs[:2], out=outputs[0])
    return chained(first, *(partial(outputs[0].add_, term) for term in inputs[2:]))


def timed_concat(job: Job, tensors: Tensors) -> Variants:
    inputs, outputs, lengths = tensors.inputs, tensors.outputs, job.part_lengths()
    if job.is_backward:
        sources, targets = inputs[0].split(lengths, job.axis), outputs
        split = torch.split_with_sizes_copy
        whole = partial(split, inputs[0], lengths, job.axis, out=outputs)
    else:
        sources, targets = inputs, outputs[0].split(lengths, job.axis)
        whole = partial(torch.cat, inputs, job.axis, out=outputs[0])
    return named(whole, partial(torch._foreach_copy_, targets, sources))


def onnx(job: Job) -> list[Node]:
    match job.op:
        case "concat" if job.is_backward:
            return [Node("Split", job.inputs, [job.part_lengths()], axis=job.axis)]
        case "concat":
            return [Node("Concat", job.inputs, axis=job.axis)]
        case "sum":
            return [Node("Sum", job.inputs)]
    cast = Node("Cast", job.inputs, to=ONNX_TYPES[job.outputs[0].element])
    axes = job.transposition()
    return [cast] if axes is None else [cast, Node("Transpose", perm=axes)]


def cases() -> Iterator[Case]:
    def numbered(prefix: str, shapes: list[Dims]) -> dict[str, Array]:
        return {f"{prefix}{i}": coarse(dims, 10 + i) for i, dims in enumerate(shapes)}

    parts, joined = [[2, 1, 3], [2, 0, 3], [2, 2, 3]], coarse([2, 3, 3], 1)
    equal, thirds = numbered("x", [[2, 3]] * 3), numbered("dy", [[2, 3, 1]] * 3)
    yield Case("concat", "middle_axis", {**numbered("x", parts), "dy": joined}, axis=1)
    yield Case("concat", "last_axis", {**equal, "dy": coarse([2, 9], 1)}, axis=-1)
    yield Case("stack", "first_axis", {**equal, "dy": coarse([3, 2, 3], 1)}, axis=0)
    yield Case("stack", "last_axis", {**equal, "dy": joined}, axis=-1)
    yield Case("split", "middle_axis", {"x": joined, **numbered("dy", parts)}, axis=1)
    yield Case("split", "last_axis", {"x": joined, **thirds}, axis=-1)
    yield Case("sum", "three_terms", {**equal, "dy": coarse([2, 3], 1)})
    for name, values in SPECIAL_VALUES.items():
        x, twice = vector(*values), vector(*values, *values)
        yield Case("concat", name, {"x0": x, "x1": x, "dy": twice}, axis=0)
        yield Case("split", name, {"x": twice, "dy0": x, "dy1": x}, axis=0)
        yield Case("sum", name, {"x0": x, "x1": x, "dy": x})
