"""Max and average pooling. A golden case with no `kernel` and no `size` is global."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, Setting
from support.forms import (
    Given,
    Node,
    Results,
    Tensor,
    aten,
    functional,
    nn,
    onnx_window,
    torch,
)
from support.job import Call, Job, Skip, Variants
from support.timing import Tensors, named

INDEXED = "_with_indices"
ADAPTIVE = ("adaptive_average_pool", "adaptive_max_pool", f"adaptive_max_pool{INDEXED}")
NAMES = (
    "max_pool",
    "average_pool",
    "global_average_pool",
    f"max_pool{INDEXED}",
    *ADAPTIVE,
)
DIFFERENTIATED = ("x",)


def pytorch_name(op: str, spatial_axes: int) -> str:
    return f"{'max' if 'max' in op else 'avg'}_pool{spatial_axes}d"


def pytorch(op: str, given: Given) -> Results:
    if not op.endswith(INDEXED):
        return {"y": pooled(op, given)}
    y, positions = pooled(op, given, return_indices=True)
    return {"y": y, "positions": positions}


def pooled(op: str, given: Given, **options: bool) -> Tensor:
    x = given["x"]
    if "kernel" not in given:
        size = given.get("size", [1] * (x.dim() - 2))
        adaptive = getattr(functional, f"adaptive_{pytorch_name(op, len(size))}")
        return adaptive(x, size, **options)
    names = "stride", "padding", "dilation"
    settings = {name: given[name] for name in names if name in given} | options
    if "exclude_padding" in given:
        settings["count_include_pad"] = False
    pool = getattr(functional, pytorch_name(op, len(given["kernel"])))
    return pool(x, given["kernel"], ceil_mode="ceil_mode" in given, **settings)


def timed(job: Job, tensors: Tensors) -> Variants:
    if job.op in ADAPTIVE:
        return tensors.allocating(adaptively(job, tensors))
    if job.op != "global_average_pool":
        return tensors.allocating(by_windows(job, tensors))
    # PyTorch's adaptive pooling to one position is a mean.
    if job.is_backward:
        dx, dy = tensors["dx"], tensors["dy"]
        taps = dx.numel() // dy.numel()
        return named(partial(torch.div, dy.expand_as(dx), taps, out=dx))
    x, y = tensors["x"], tensors["y"]
    mean = partial(torch.mean, x, list(range(2, x.dim())), True, out=y)
    return {**named(mean), **tensors.allocating(by_windows(job, tensors))}


def adaptively(job: Job, tensors: Results) -> dict[str, Call]:
    if len(job.outputs[0].dims) == 3:
        # PyTorch's gradients start at two spatial axes.
        tensors = {role: tensor.unsqueeze(2) for role, tensor in tensors.items()}
    size = tensors["dy" if job.is_backward else "y"].shape[2:]
    name = f"adaptive_{pytorch_name(job.op, len(size))}"
    if not job.is_backward:
        return named(partial(getattr(nn, name), tensors["x"], size))
    dy, x = tensors["dy"], tensors.get("x", tensors["dx"])
    if job.op == "adaptive_average_pool":
        return named(partial(getattr(aten, f"_{name}_backward").default, dy, x))
    indices = tensors.get("positions", getattr(nn, name)(x, size)[1])
    return named(partial(getattr(aten, f"{name}_backward").default, dy, x, indices))


def by_windows(job: Job, tensors: Results) -> dict[str, Call]:
    window = [job.kernel, job.stride, job.padding]
    if len(job.kernel) == 1:
        # PyTorch's gradients start at two spatial axes.
        tensors = {role: tensor.unsqueeze(2) for role, tensor in tensors.items()}
        window = [[size, *sizes] for size, sizes in zip((1, 1, 0), window)]
    name, is_max = pytorch_name(job.op, len(window[0])), "max" in job.op
    if not job.is_backward:
        if job.op.endswith(INDEXED):
            return named(partial(getattr(nn, name + INDEXED), tensors["x"], *window))
        forward = getattr(torch if is_max else nn, name)
        return named(partial(forward, tensors["x"], *window))
    if is_max:
        name, x = name + INDEXED, tensors.get("x", tensors["dx"])
        indices = tensors.get("positions", getattr(aten, name)(x, *window)[1])
        settings = [x, *window, [1], False, indices]
    else:
        settings = [torch.empty_like(tensors["dx"]), *window, False, True, None]
    gradient = getattr(aten, f"{name}_backward").default
    return named(partial(gradient, tensors["dy"], *settings))


def onnx(job: Job) -> list[Node]:
    x, window = job.inputs, onnx_window(job)
    nodes = {
        "max_pool": Node("MaxPool", x, **window),
        "average_pool": Node("AveragePool", x, **window, count_include_pad=1),
        "global_average_pool": Node("GlobalAveragePool", x),
    }
    if job.op not in nodes:
        raise Skip(
            "no adaptive pooling"
            if job.op in ADAPTIVE
            else "its indices count across the planes"
        )
    return [nodes[job.op]]


# Only f32 holds this value, so a case that has it runs in no other type.
ONLY_F32 = 1 + 2.0**-20


def signal(*values: float) -> Array:
    return Array([1, 1, len(values)], [*values])


def cases() -> Iterator[Case]:
    table: list[tuple[str, Dims, Dims, dict[str, Setting]]] = [
        ("1d", [2, 2, 7], [2], {}),
        ("2d", [1, 2, 5, 6], [2, 3], {}),
        ("3d", [1, 2, 3, 4, 2], [2, 2, 1], {"stride": [1, 2, 1]}),
        ("1d_unbatched", [2, 6], [3], {}),
        ("2d_unbatched", [2, 4, 3], [2, 2], {"stride": [1]}),
        ("3d_unbatched", [2, 2, 2, 4], [2, 2, 2], {}),
        ("one_tap", [1, 2, 5], [1], {"stride": [2]}),
        ("gaps", [1, 2, 9], [2], {"stride": [3]}),
        ("ceil", [1, 2, 5, 4], [2, 3], {"ceil_mode": 1}),
        ("ceil_kernel_above_input", [1, 2, 3], [5], {"ceil_mode": 1}),
        ("ceil_start_past_input", [1, 2, 6], [1], {"stride": [4], "ceil_mode": 1}),
        ("empty_batch", [0, 2, 4, 4], [2, 2], {}),
    ]
    ceil: dict[str, Setting] = {"stride": [2], "ceil_mode": 1}
    padded: list[tuple[str, Dims, Dims, dict[str, Setting]]] = [
        ("padded", [1, 2, 4, 5], [3, 3], {"stride": [2]}),
        ("padded_kernel_above_input", [1, 9, 1, 2], [3, 3], {"stride": [1]}),
        ("padded_ceil", [1, 2, 4, 6], [3, 3], ceil),
        ("padded_ceil_3d", [1, 1, 4, 3, 4], [3, 2, 3], ceil),
        ("padded_ceil_start_in_padding", [1, 2, 5], [2], ceil),
    ]
    for name, x, kernel, settings in padded:
        settings = {**settings, "padding": [1]}
        table.append((name, x, kernel, settings))
        yield Case(
            "average_pool", name, {"x": x}, kernel=kernel, exclude_padding=1, **settings
        )
    for op in ("max_pool", "average_pool"):
        for name, x, kernel, settings in table:
            yield Case(op, name, {"x": x}, kernel=kernel, **settings)
        for x in ([2, 2, 5], [1, 3, 3, 4], [1, 2, 2, 3, 2], [2, 2, 1, 1], [0, 2, 3, 3]):
            yield Case(op, f"global_{'x'.join(map(str, x))}", {"x": x})

    dilated: list[tuple[str, Dims, dict[str, Setting]]] = [
        ("dilated", [1, 2, 5, 6], {"stride": [1], "dilation": [2, 3]}),
        ("dilated_ceil", [1, 2, 6, 5], {"dilation": [2], "padding": [1], **ceil}),
    ]
    for name, x, settings in dilated:
        yield Case("max_pool", name, {"x": x}, kernel=[2, 2], **settings)
    ties = Array([1, 1, 3, 4], [-1, -1, -2, -1] * 3)
    yield Case("max_pool", "ties", {"x": ties}, kernel=[2, 2], stride=[1], padding=[1])
    yield Case("max_pool", "global_ties", {"x": Array([1, 1, 2, 2], [0, 1, 1, 1])})
    # A byte cannot hold the index of the last tap.
    late = Array([1, 1, 17, 16], [0.0] * 271 + [1.0])
    yield Case("max_pool", "many_taps", {"x": late}, kernel=[17, 16])
    yield Case("max_pool", "infinity", {"x": signal(1, INF, -INF, 2)}, kernel=[2])
    lowest = signal(-INF, -INF, ONLY_F32, 0)
    yield Case("max_pool", "only_minus_infinity", {"x": lowest}, kernel=[2])
    yield Case("average_pool", "global_no_channels", {"x": [1, 0, 3, 3]})
    yield Case("average_pool", "global_of_nothing", {"x": [1, 2, 3, 0]})
    non_finite = signal(1, NAN, 1, INF, INF, -INF, 1, 2)
    yield Case("average_pool", "non_finite", {"x": non_finite}, kernel=[2])

    indexed = f"max_pool{INDEXED}"
    for name, x, kernel, settings in table:
        if name in ("1d", "3d", "2d_unbatched", "padded_ceil", "empty_batch"):
            yield Case(indexed, name, {"x": x}, kernel=kernel, **settings)
    yield Case(
        indexed, "dilated", {"x": [1, 2, 5]}, kernel=[2], stride=[1], dilation=[2]
    )
    yield Case(indexed, "ties", {"x": ties}, kernel=[2, 2], stride=[1], padding=[1])
    yield Case(indexed, "global", {"x": [2, 2, 2, 3]})
    special = signal(NAN, NAN, 1, NAN, -INF, -INF, INF, INF)
    yield Case(indexed, "non_finite", {"x": special}, kernel=[2])
    sizes: list[tuple[str, Dims | Array, Dims]] = [
        ("1d", [2, 2, 7], [3]),
        ("2d", [1, 2, 5, 4], [3, 2]),
        ("3d_unbatched", [1, 3, 2, 5], [2, 2, 2]),
        ("larger", [1, 1, 2, 3], [5, 4]),
        ("ties", ties, [2, 3]),
        ("non_finite", special, [5]),
        ("empty_batch", [0, 2, 4, 4], [3, 3]),
    ]
    for op in ADAPTIVE:
        for name, image, size in sizes:
            yield Case(op, name, {"x": image}, size=size)


def forward_cases() -> Iterator[Case]:
    yield Case("max_pool", "nan", {"x": signal(NAN, 1, 1, NAN)}, kernel=[2])
    around: dict[str, Setting] = {"kernel": [2], "padding": [1], "dilation": [3]}
    yield Case("max_pool", "window_misses_input", {"x": signal(ONLY_F32, 2)}, **around)
