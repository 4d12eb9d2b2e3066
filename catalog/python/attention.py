"""Scaled dot-product attention, whose queries are x."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, Array, Case, Dims, coarse, vector
from support.forms import Given, Node, Results, Tensor, nn, torch
from support.job import Job, Skip, Variants
from support.timing import Tensors, autograd, named

NAMES = ("attention",)
DIFFERENTIATED = ("x", "k", "v", "bias")


def masking(given: Given, cached: int | None) -> Given:
    """The arguments that give PyTorch a bias, a mask, lengths and a causal limit."""
    queries, keys = given["x"].shape[2], torch.arange(given["k"].shape[2])
    limits = []
    if "mask" in given:
        limits.append(given["mask"] != 0)
    if "lengths" in given:
        limits.append(keys < given["lengths"].view(-1, 1, 1, 1))
    if cached == 0 and not limits and "bias" not in given:
        return {"is_causal": True}
    if cached is not None and cached < len(keys) - 1:
        limits.append(keys <= torch.arange(queries).view(-1, 1) + cached)
    added = given.get("bias")
    for is_kept in limits:
        added = torch.where(is_kept, 0 if added is None else added, -INF)
    return {} if added is None else {"attn_mask": added.to(given["x"].dtype)}


def pytorch(op: str, given: Given) -> Results:
    x, k, v = given["x"], given["k"], given["v"]
    settings = masking(given, given.get("causal")) | {"scale": given.get("scale")}
    return {"y": nn.scaled_dot_product_attention(x, k, v, enable_gqa=True, **settings)}


def timed(job: Job, tensors: Tensors) -> Variants:
    x, k, v = tensors["x"], tensors["k"], tensors["v"]
    cached = max(k.shape[2] - x.shape[2], 0) if job.is_causal else None
    settings = masking(tensors, cached)
    is_grouped = x.shape[1] != k.shape[1]
    fused = partial(nn.scaled_dot_product_attention, enable_gqa=is_grouped, **settings)
    if "dbias" in tensors:

        def with_bias(bias: Tensor) -> Tensor:
            return fused(x, k, v, **masking({**tensors, "bias": bias}, cached))

        return tensors.allocating(autograd(with_bias, [tensors["bias"]], tensors["dy"]))
    if job.is_backward:
        return tensors.allocating(autograd(fused, [x, k, v], tensors["dy"]))
    ways = named(partial(fused, x, k, v))
    if is_grouped and not settings:
        # With the heads of a group as further queries, each key is read once.
        folded = x.view(*k.shape[:2], -1, x.shape[3])
        ways["scaled_dot_product_attention, groups as queries"] = partial(
            nn.scaled_dot_product_attention, folded, k, v
        )
    return tensors.allocating(ways)


def onnx(job: Job) -> list[Node]:
    raise Skip("no attention in this operator set")


def inputs(x: Dims, keys: Dims, value_dim: int | None = None) -> dict[str, Array]:
    """`keys` gives the heads and the length of k and v. The scores stay near 1."""
    k, v = [x[0], *keys, x[3]], [x[0], *keys, value_dim or x[3]]
    return {"x": small(x, 1), "k": small(k, 2), "v": small(v, 3)}


def small(dims: Dims, seed: int) -> Array:
    return coarse(dims, seed, limit=1, steps=4)


def cases() -> Iterator[Case]:
    case = partial(Case, "attention")
    square, wide = inputs([1, 1, 4, 3], [1, 4]), inputs([1, 1, 3, 2], [1, 5])
    batch = inputs([2, 2, 2, 2], [2, 3])
    yield case("plain", batch)
    yield case("scaled", wide, scale=0.75)
    yield case("negative_scale", wide, scale=-2)
    yield case("other_value_dim", inputs([1, 2, 2, 3], [2, 3], value_dim=2))
    yield case("grouped", inputs([2, 4, 1, 2], [2, 3]))
    yield case("shared", inputs([1, 3, 2, 2], [1, 3]))
    yield case("one_key", inputs([1, 1, 2, 2], [1, 1]))
    yield case("causal", square, causal=0)
    yield case("causal_with_unseen_keys", wide, causal=0)
    yield case("causal_with_few_keys", inputs([1, 1, 4, 2], [1, 2]), causal=0)
    yield case("cached", wide, causal=2)
    yield case("decoding", inputs([1, 2, 1, 2], [1, 18]), causal=17)
    yield case("prompt", inputs([1, 2, 9, 2], [1, 11]), causal=2)
    yield case("lengths", {**batch, "lengths": vector(2, 3)})
    yield case("no_length", {**batch, "lengths": vector(0, 1)})
    yield case("one_length", {**batch, "lengths": vector(2)})
    one_query_blind = Array([1, 1, 3, 5], [1, 0, 1, 1, 0, *[0] * 5, 0, 0, 1, 0, 1])
    yield case("mask", {**wide, "mask": one_query_blind})
    padding = Array([2, 1, 1, 3], [0, 1, 1, 1, 0, 1])
    yield case("mask_of_keys", {**batch, "mask": padding})
    for name, dims in [
        ("bias", [2, 2, 2, 3]),
        ("bias_of_heads", [1, 2, 2, 3]),
        ("bias_of_keys", [2, 1, 1, 3]),
    ]:
        yield case(name, {**batch, "bias": small(dims, 4)})
    barring = Array([1, 1, 1, 5], [0, -INF, 1, -INF, 0.5])
    yield case("infinite_bias", {**wide, "bias": barring})
    held = {
        "bias": small([1, 4, 1, 5], 4),
        "mask": Array([1, 1, 1, 5], [1, 0, 1, 1, 1]),
        "lengths": vector(5, 3),
    }
    everything = {**inputs([2, 4, 2, 2], [2, 5], value_dim=1), **held}
    yield case("everything", everything, causal=3, scale=0.5)
