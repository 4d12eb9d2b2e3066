"""The golden cases of the feature `layers`. Each gets its dy once the dims of y are known."""

from __future__ import annotations

from collections.abc import Iterator

from cases import ACTIVATIONS, INF, NAN, Array, Case, coarse, vector

Dims = list[int]
Setting = float | list[int]

# Only f32 holds it, so a case that has it runs in no other type.
ONLY_F32 = 1 + 2.0**-20


def integers(dims: Dims, seed: int) -> Array:
    """Short to write, and large enough that 16 bits must round a sum of their products."""
    return coarse(dims, seed, limit=9, steps=1)


def case(
    operator: str, name: str, tensors: dict[str, Dims | Array], **settings: Setting
) -> Case:
    """A tensor that is given by its dims is drawn. A setting that is a list becomes an input."""
    made = Case(operator, name, {})
    for seed, (key, given) in enumerate(tensors.items(), 1):
        made.inputs[key] = given if isinstance(given, Array) else integers(given, seed)
    for key, setting in settings.items():
        if isinstance(setting, list):
            made.inputs[key] = vector([*setting])
        else:
            made.parameters[key] = setting
    return made


def rows(*values: list[float]) -> Array:
    return Array([len(values), len(values[0])], [x for row in values for x in row])


def signal(*values: float) -> Array:
    return Array([1, 1, len(values)], [*values])


def matmul_cases() -> Iterator[Case]:
    table: dict[str, tuple[Dims, Dims]] = {
        "matrices": ([3, 19], [19, 5]),
        "dot": ([5], [5]),
        "outer": ([3, 1], [1, 4]),
        "vector_matrix": ([3], [3, 4]),
        "matrix_vector": ([4, 3], [3]),
        "vector_batch": ([3], [2, 2, 3, 4]),
        "batch_vector": ([2, 2, 4, 3], [3]),
        "batches": ([2, 3, 4], [2, 4, 2]),
        "batch_matrix": ([2, 3, 2, 4], [4, 3]),
        "matrix_batch": ([2, 4], [3, 4, 3]),
        "both_broadcast": ([2, 1, 2, 3], [3, 3, 2]),
        "inner_broadcast": ([2, 3, 2, 3], [2, 1, 3, 2]),
        "batches_of_one": ([1, 1, 2, 3], [1, 3, 2]),
        "rank_7": ([2, 1, 2, 1, 2, 1, 3], [2, 1, 2, 1, 3, 2]),
        "no_terms": ([2, 0], [0, 3]),
        "no_terms_dot": ([0], [0]),
        "no_terms_batch": ([2, 2, 0], [2, 0, 3]),
        "no_rows": ([0, 3], [3, 2]),
        "no_columns": ([2, 3], [3, 0]),
        "empty_batch": ([0, 2, 3], [3, 2]),
        "broadcast_to_empty": ([1, 2, 3], [0, 3, 2]),
    }
    for name, (x, w) in table.items():
        yield case("matmul", name, {"x": x, "w": w})
    non_finite = rows([NAN, 1], [INF, 1], [INF, -INF], [1, 2])
    yield case("matmul", "non_finite", {"x": non_finite, "w": rows([1, 0], [2, -1])})


def linear_cases() -> Iterator[Case]:
    table: dict[str, tuple[Dims, Dims]] = {
        "rows": ([3, 19], [5, 19]),
        "no_leading_dims": ([4], [3, 4]),
        "one_row": ([1, 4], [3, 4]),
        "sequences": ([2, 3, 4], [3, 4]),
        "rank_6": ([2, 1, 2, 1, 2, 3], [2, 3]),
        "one_output": ([3, 4], [1, 4]),
        "one_input": ([3, 1], [4, 1]),
        "empty_batch": ([0, 4], [3, 4]),
        "empty_sequences": ([2, 0, 4], [3, 4]),
        "no_inputs": ([2, 0], [3, 0]),
        "no_outputs": ([2, 4], [0, 4]),
    }
    for name, (x, w) in table.items():
        yield case("linear", name, {"x": x, "w": w, "bias": w[:1]})
    yield case("linear", "no_bias", {"x": [2, 4], "w": [3, 4]})
    yield case("linear", "vector_weights", {"x": [2, 4], "w": [4]})
    yield case("linear", "scalar_bias", {"x": [2, 4], "w": [3, 4], "bias": []})
    for name, x, y in [("residual", [2, 2, 4], [2, 2, 3]), ("row_residual", [4], [3])]:
        yield case("linear", name, {"x": x, "w": [3, 4], "bias": [3], "residual": y})


def convolution_cases() -> Iterator[Case]:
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
        yield case("convolution", name, {"x": x, "w": w, "bias": w[:1]}, **settings)
    each_axis = {"stride": [2, 1, 3], "padding": [1, 0, 2], "dilation": [1, 2, 2]}
    tensors: dict[str, Dims | Array] = {"x": [1, 2, 3, 4, 4], "w": [2, 2, 2, 2, 3]}
    yield case("convolution", "each_axis_its_own", tensors, **each_axis)
    for name, x, w, dilation in [
        ("same_odd", [1, 2, 4, 4], [2, 2, 3, 3], [1, 1]),
        ("same_even", [1, 2, 4, 5], [2, 2, 2, 4], [1, 1]),
        ("same_dilated", [2, 2, 6], [2, 2, 4], [3]),
    ]:
        spans = [step * (taps - 1) for step, taps in zip(dilation, w[2:], strict=True)]
        yield case(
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
        yield case("convolution", name, tensors)


def pooling_cases() -> Iterator[Case]:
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
        yield case(
            "average_pool", name, {"x": x}, kernel=kernel, exclude_padding=1, **settings
        )
    for operator in ("max_pool", "average_pool"):
        for name, x, kernel, settings in table:
            yield case(operator, name, {"x": x}, kernel=kernel, **settings)
        for x in ([2, 2, 5], [1, 3, 3, 4], [1, 2, 2, 3, 2], [2, 2, 1, 1], [0, 2, 3, 3]):
            yield case(operator, f"global_{'x'.join(map(str, x))}", {"x": x})

    dilated: list[tuple[str, Dims, dict[str, Setting]]] = [
        ("dilated", [1, 2, 5, 6], {"stride": [1], "dilation": [2, 3]}),
        ("dilated_ceil", [1, 2, 6, 5], {"dilation": [2], "padding": [1], **ceil}),
    ]
    for name, x, settings in dilated:
        yield case("max_pool", name, {"x": x}, kernel=[2, 2], **settings)
    ties = Array([1, 1, 3, 4], [-1, -1, -2, -1] * 3)
    yield case("max_pool", "ties", {"x": ties}, kernel=[2, 2], stride=[1], padding=[1])
    yield case("max_pool", "global_ties", {"x": Array([1, 1, 2, 2], [0, 1, 1, 1])})
    # A byte cannot hold the index of the last tap.
    late = Array([1, 1, 17, 16], [0.0] * 271 + [1.0])
    yield case("max_pool", "many_taps", {"x": late}, kernel=[17, 16])
    yield case("max_pool", "infinity", {"x": signal(1, INF, -INF, 2)}, kernel=[2])
    lowest = signal(-INF, -INF, ONLY_F32, 0)
    yield case("max_pool", "only_minus_infinity", {"x": lowest}, kernel=[2])
    yield case("average_pool", "global_no_channels", {"x": [1, 0, 3, 3]})
    yield case("average_pool", "global_of_nothing", {"x": [1, 2, 3, 0]})
    non_finite = signal(1, NAN, 1, INF, INF, -INF, 1, 2)
    yield case("average_pool", "non_finite", {"x": non_finite}, kernel=[2])


def norm_cases() -> Iterator[Case]:
    def norm(
        operator: str, name: str, x: Dims | Array, held: str, axes: int = 1
    ) -> Case:
        dims = x.dims if isinstance(x, Array) else x
        own = dims[1:2] if "batch" in operator else dims[-axes:]
        tensors: dict[str, Dims | Array] = {"x": x}
        for seed, key in enumerate(held.split(), 2):
            tensors[key] = coarse(own, seed, limit=2, steps=4)
        if operator == "frozen_batch_norm":
            tensors["mean"] = own
            tensors["variance"] = vector([(i + 1) * 2.5 for i in range(own[0])])
        # The large one shows whether it is added under the root.
        made = case(operator, name, tensors, epsilon=1e-5 if held else 0.5)
        if axes > 1:
            made.parameters["last_axes"] = axes
        return made

    both = "scale shift"
    for operator in ("batch_norm", "frozen_batch_norm"):
        for x in ([4, 9], [2, 3, 3], [2, 2, 2, 3], [1, 2, 2, 2, 3], [2, 2, 1, 2, 1, 2]):
            yield norm(operator, f"rank_{len(x)}", x, both)
        yield norm(operator, "one_channel", [3, 1, 2], both)
        yield norm(operator, "one_position", [4, 2, 1, 1], both)
        yield norm(operator, "empty_batch", [0, 2, 3], both)
        yield norm(operator, "empty_images", [2, 2, 0], both)
        yield norm(operator, "no_channels", [2, 0, 3], "")
        yield norm(
            operator, "non_finite", rows([1, NAN, 2], [4, 1, 3], [0, 2, 7]), both
        )
        for held in ("", "scale", "shift"):
            yield norm(operator, f"with_{held or 'neither'}", [3, 2, 2], held)
    yield norm("frozen_batch_norm", "one_value", [1, 3], both)
    yield norm("batch_norm", "far_from_zero", rows([1001], [1002], [1005], [1000]), "")
    yield norm("batch_norm", "constant", rows([3], [3], [3], [3]), "")

    for operator, held in [("layer_norm", both), ("rms_norm", "scale")]:
        yield norm(operator, "rows", [2, 19], held)
        yield norm(operator, "vector", [5], held)
        yield norm(operator, "rank_6", [2, 1, 2, 1, 1, 4], held)
        yield norm(operator, "two_axes", [2, 2, 2, 3], held, axes=2)
        yield norm(operator, "three_axes", [2, 2, 1, 3], held, axes=3)
        yield norm(operator, "all_axes", [2, 3], held, axes=2)
        yield norm(operator, "with_neither", [2, 4], "")
        yield norm(operator, "one_feature", [3, 1], "")
        yield norm(operator, "constant", rows([0] * 4, [3] * 4), "")
        yield norm(operator, "far_from_zero", rows([1001, 1002, 1005, 1000]), "")
        yield norm(operator, "non_finite", rows([1, NAN, 2], [4, 1, 3]), held)
        yield norm(operator, "empty_batch", [0, 4], held)
        yield norm(operator, "no_features", [2, 0], held)
    for held in ("scale", "shift"):
        yield norm("layer_norm", f"with_{held}", [2, 4], held)


def reduce_cases() -> Iterator[Case]:
    non_finite = rows(
        [NAN, 1, 2],
        [1, 2, NAN],
        [1, INF, INF],
        [-INF, 1, 2],
        [INF, -INF, 0],
        [-INF] * 3,
        [INF] * 3,
    )
    table: list[tuple[str, Dims | Array, Dims]] = [
        ("last_axis", [2, 19], [-1]),
        ("first_axis", [3, 2, 2], [0]),
        ("middle_axis", [2, 3, 2], [-2]),
        ("apart_and_unordered", [2, 2, 2, 2], [-1, 1]),
        ("every_axis_named", [2, 3], [0, 1]),
        ("no_axis_named", [2, 3], []),
        ("axis_of_one", [2, 1, 2], [1]),
        ("scalar", [], []),
        ("scalar_axis", [], [-1]),
        ("ties", rows([2, 2, 2], [1, 3, 3], [1, 1, 3], [0.0, -0.0, 0.0]), [1]),
        ("non_finite", non_finite, [1]),
        ("non_finite_columns", rows([NAN, INF, -INF], [1, 2, -INF]), [0]),
        ("empty_batch", [0, 3], [1]),
    ]
    for function in ("sum", "mean", "max", "min"):
        operator = f"reduce_{function}"
        for name, x, axes in table:
            yield case(operator, name, {"x": x}, axes=axes)
        for name, axes in [("apart", [0, -1]), ("no_axis_named", [])]:
            yield case(operator, name, {"x": [2, 3, 2]}, axes=axes, keep_dims=1)
    for operator in ("reduce_sum", "reduce_mean"):
        yield case(operator, "no_terms", {"x": [2, 0]}, axes=[1])
        yield case(operator, "no_terms_at_all", {"x": [2, 0]}, axes=[])


def cases_with_gradients() -> Iterator[Case]:
    yield from matmul_cases()
    yield from linear_cases()
    yield from convolution_cases()
    yield from pooling_cases()
    yield from norm_cases()
    yield from reduce_cases()


def forward_cases() -> Iterator[Case]:
    def fine(**shapes: Dims) -> dict[str, Dims | Array]:
        """Small, so that the sums fall where an activation bends."""
        numbered = enumerate(shapes.items(), 1)
        return {key: coarse(dims, i, limit=1, steps=4) for i, (key, dims) in numbered}

    linear = fine(x=[2, 3], w=[4, 3], bias=[4], residual=[2, 4])
    for name, parameters in ACTIVATIONS:
        yield case(f"linear+{name}", "rows", linear, **parameters)
    no_inputs = fine(x=[2, 0], w=[4, 0], bias=[4], residual=[2, 4])
    yield case("linear+sigmoid", "no_inputs", no_inputs)
    yield case("linear+relu", "nan", {"x": rows([NAN], [2]), "w": rows([1])})

    dense = fine(x=[1, 2, 3, 3], w=[3, 2, 2, 2], bias=[3], residual=[1, 3, 2, 2])
    grouped = fine(x=[2, 2, 3], w=[2, 1, 2], bias=[2], residual=[2, 2, 8])
    for name in ("relu", "gelu", "selu"):
        yield case(f"convolution+{name}", "dense", dense)
        yield case(f"convolution+{name}", "depthwise", grouped, groups=2, padding=[3])
    yield case("max_pool", "nan", {"x": signal(NAN, 1, 1, NAN)}, kernel=[2])
    around: dict[str, Setting] = {"kernel": [2], "padding": [1], "dilation": [3]}
    yield case("max_pool", "window_misses_input", {"x": signal(ONLY_F32, 2)}, **around)
