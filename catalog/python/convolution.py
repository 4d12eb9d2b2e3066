"""Convolutions over one to three spatial axes."""

from collections.abc import Iterator
from functools import partial

import fusion
from fusion import POST_OPS, can_pack, fine, followed
from support.cases import Case, Dims, Setting
from support.forms import Given, Node, Results, aten, mkldnn, onnx_window, torch
from support.job import Call, Job, Variants
from support.timing import Tensors, named

NAMES = ("convolution",)
DIFFERENTIATED = ("x", "w", "bias")


def pytorch(op: str, given: Given) -> Results:
    names = "bias", "stride", "padding", "dilation", "groups"
    settings = {name: given[name] for name in names if name in given}
    if "end_padding" in given:
        settings["padding"] = "same"
    function = getattr(torch, f"conv{given['w'].dim() - 2}d")
    return fusion.pytorch(function(given["x"], given["w"], **settings), given)


def timed(job: Job, tensors: Tensors) -> Variants:
    return tensors.allocating(ways(job, tensors))


def ways(job: Job, tensors: Tensors) -> dict[str, Call]:
    # A gradient stands in for the tensor of which the pass needs only the layout.
    x, w = (tensors[role if role in tensors else f"d{role}"] for role in "xw")
    bias, residual = tensors.get("bias"), tensors.get("residual")
    is_channels_last = "channels-last" in job.formats
    if job.is_packed and is_channels_last:
        w = w.movedim(1, -1).contiguous().movedim(-1, 1)
    window = job.stride, job.padding, job.dilation, False, [0], job.groups
    if job.is_backward:
        wanted = [role in tensors for role in ("dx", "dw", "dbias")]
        gradient, dy = aten.convolution_backward.default, tensors["dy"]
        return named(partial(gradient, dy, x, w, [len(w)], *window, wanted))

    call = partial(torch.convolution, x, w, bias, *window)
    plain = followed("convolution", call, residual, job.activation)
    if not (can_pack(job) and is_channels_last and x.dim() == 4):
        return plain
    settings = job.padding, job.stride, job.dilation, job.groups
    packed = mkldnn._reorder_convolution_weight(w, *settings, x.shape)
    fused, post_op = mkldnn._convolution_pointwise, POST_OPS[job.activation]
    if residual is None:
        return plain | named(
            partial(fused.default, x, packed, bias, *settings, *post_op)
        )
    # After a sum, PyTorch fuses only relu.
    relu, rest = ("relu", None) if job.activation == "relu" else (None, job.activation)
    post_ops: list[object] = ["add", None, relu, [], None]
    call = partial(fused.binary, x, residual, packed, bias, *settings, *post_ops)
    return plain | followed("_convolution_pointwise", call, None, rest)


def onnx(job: Job) -> list[Node]:
    product = Node("Conv", job.slots("x"), job.slots("w", "bias"), group=job.groups)
    product.attributes |= onnx_window(job) | {"dilations": job.dilation}
    return [product, *fusion.onnx(job)]


def cases() -> Iterator[Case]:
    table: list[tuple[str, Dims, Dims, dict[str, Setting]]] = [
        ("1d", [2, 3, 7], [2, 3, 3], {}),
        ("2d", [2, 2, 4, 5], [3, 2, 2, 3], {}),
        ("3d", [1, 2, 3, 4, 3], [2, 2, 2, 3, 2], {}),
        ("1d_unbatched", [2, 6], [3, 2, 3], {"padding": [1]}),
        ("2d_unbatched", [2, 4, 3], [2, 2, 2, 2], {"stride": [2]}),
        ("3d_unbatched", [1, 3, 3, 3], [2, 1, 2, 2, 2], {}),
        ("pointwise", [1, 17, 2, 2], [9, 17, 1, 1], {}),
        ("pointwise_strided", [2, 2, 4, 5], [3, 2, 1, 1], {"stride": [2]}),
        ("pointwise_padded", [1, 2, 2, 3], [2, 2, 1, 1], {"padding": [1]}),
        ("whole_image", [2, 2, 3, 3], [3, 2, 3, 3], {}),
        ("unread_end", [1, 2, 9], [2, 2, 3], {"stride": [4]}),
        ("stride_above_input", [1, 2, 4], [2, 2, 2], {"stride": [9]}),
        ("dilated", [1, 2, 6, 7], [2, 2, 2, 3], {"dilation": [3, 2]}),
        ("dilated_past_input", [1, 2, 2], [2, 2, 2], {"dilation": [3], "padding": [2]}),
        ("kernel_above_input", [1, 2, 2, 2], [2, 2, 5, 3], {"padding": [2, 1]}),
        ("padding_above_kernel_1d", [2, 2, 3], [2, 2, 2], {"padding": [5]}),
        ("padding_above_kernel_2d", [1, 2, 2, 3], [2, 2, 2, 2], {"padding": [3, 4]}),
        ("only_padding", [1, 2, 1], [2, 2, 1], {"padding": [1], "stride": [2]}),
        ("groups", [2, 4, 3, 3], [6, 2, 2, 2], {"groups": 2}),
        ("groups_unbatched", [6, 4], [3, 2, 2], {"groups": 3}),
        ("groups_3d", [1, 4, 2, 3, 2], [2, 2, 2, 2, 1], {"groups": 2}),
        ("depthwise", [1, 9, 3, 3], [9, 1, 3, 3], {"groups": 9, "padding": [1]}),
        ("depthwise_1d", [2, 3, 7], [3, 1, 3], {"groups": 3, "dilation": [2]}),
        ("depthwise_3d", [1, 2, 3, 3, 3], [2, 1, 2, 2, 2], {"groups": 2}),
        (
            "depthwise_doubling",
            [1, 3, 4, 4],
            [6, 1, 2, 2],
            {"groups": 3, "stride": [2]},
        ),
        ("depthwise_padded", [1, 2, 2, 2], [2, 1, 2, 2], {"groups": 2, "padding": [3]}),
        ("empty_batch", [0, 2, 4, 4], [3, 2, 2, 2], {}),
        ("empty_batch_of_nothing", [0, 2, 0], [3, 2, 2], {"padding": [1]}),
    ]
    for name, x, w, settings in table:
        yield Case("convolution", name, {"x": x, "w": w, "bias": w[:1]}, **settings)
    each_axis = {"stride": [2, 1, 3], "padding": [1, 0, 2], "dilation": [1, 2, 2]}
    tensors = {"x": [1, 2, 3, 4, 4], "w": [2, 2, 2, 2, 3]}
    yield Case("convolution", "each_axis_its_own", tensors, **each_axis)
    for name, x, w, dilation in [
        ("same_odd", [1, 2, 4, 4], [2, 2, 3, 3], [1, 1]),
        ("same_even", [1, 2, 4, 5], [2, 2, 2, 4], [1, 1]),
        ("same_dilated", [2, 2, 6], [2, 2, 4], [3]),
    ]:
        spans = [step * (taps - 1) for step, taps in zip(dilation, w[2:], strict=True)]
        yield Case(
            "convolution",
            name,
            {"x": x, "w": w},
            dilation=dilation,
            padding=[span // 2 for span in spans],
            end_padding=[span - span // 2 for span in spans],
        )
    for name, x, y in [
        ("residual", [2, 2, 3, 4], [2, 3, 2, 3]),
        ("residual_unbatched", [2, 3, 4], [3, 2, 3]),
    ]:
        tensors = {"x": x, "w": [3, 2, 2, 2], "bias": [3], "residual": y}
        yield Case("convolution", name, tensors)


def forward_cases() -> Iterator[Case]:
    dense = fine(x=[1, 2, 3, 3], w=[3, 2, 2, 2], bias=[3], residual=[1, 3, 2, 2])
    grouped = fine(x=[2, 2, 3], w=[2, 1, 2], bias=[2], residual=[2, 2, 8])
    for name in ("relu", "gelu", "selu", "hardswish", "clip"):
        yield Case(f"convolution+{name}", "dense", dense)
        yield Case(f"convolution+{name}", "depthwise", grouped, groups=2, padding=[3])
