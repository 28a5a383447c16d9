"""The hand-written kernels, on each instruction set that this processor has, against NumPy in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fatwood as fw
from fatwood import _native, nn
from fatwood.nn import functional as F
from support.arrays import assert_close, laid_out, values, wide


@pytest.fixture(autouse=True, params=_native.simd_levels())
def level(request):
    # Reusable memory holds NaN, which exposes an element that a kernel leaves unwritten.
    held = [fw.full((int(8192 * 2 ** (step / 8)),), float("nan")) for step in range(40)]
    del held
    _native.limit_simd(request.param)
    yield request.param
    _native.limit_simd(_native.simd_levels()[0])


def weights(*shape):
    return values(shape, seed=1) / np.float32(np.prod(shape[1:]) ** 0.5)


def quantized(weight, bits, block, *, quantizes_input):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight = nn.Parameter(fw.tensor(weight).quantize(bits, block=block), requires_grad=False)
    nn.quantize_activations(layer, quantizes_input)
    return layer.weight


def rounded(x, block):
    """What is left of `x` at 8 bits, with a scale for each block."""
    blocks = x.reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    return (np.rint(blocks * (np.float32(127) / peaks)) * wide(peaks) / 127).reshape(x.shape)


def windows_of(x, kernel, stride, padding, dilation=1, fill=0.0):
    padded = np.pad(wide(x), [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=fill)
    windows = sliding_window_view(padded, [dilation * (size - 1) + 1 for size in kernel], (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


def convolved(x, weight, stride, padding, dilation, groups):
    windows = windows_of(x, weight.shape[2:], stride, padding, dilation)
    pairs = zip(np.split(windows, groups, 1), np.split(wide(weight), groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in pairs], 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(("depth", "columns"), [(16, 16), (75, 55), (1700, 103)])
def test_linear_takes_any_number_of_rows(dtype, depth, columns):
    weight, bias = fw.tensor(weights(columns, depth)).to(dtype), values(columns)
    for rows in (1, 2, 5, 6, 16, 17, 40, 64, 65, 270):
        x = laid_out(values((rows, depth)), "transposed" if rows == 17 else "plain")
        assert_close(F.linear(x, weight, bias), wide(x) @ wide(weight).T + bias, "float32")


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("depth", "block"), [(32, 32), (576, 32), (576, 96), (1152, 64), (160, None)])
@pytest.mark.parametrize("quantizes_input", [False, True])
def test_quantized_weights_give_the_product_of_what_they_stand_for(bits, depth, block, quantizes_input):
    weight, bias = quantized(weights(91, depth), bits, block, quantizes_input=quantizes_input), values(91)
    for rows in (1, 3, 4, 5, 7, 16, 200):
        x = values((rows, depth))
        used = rounded(x, block or depth) if quantizes_input else wide(x)
        assert_close(F.linear(x, weight, bias), used @ wide(weight.dequantize()).T + bias, "float32")


@pytest.mark.parametrize("rows", [1, 9])
def test_the_largest_bytes_do_not_saturate(rows):
    signs = np.array([[1] * 256, [-1] * 256, [1, -1] * 128], np.float32)
    weight = quantized(signs, 8, 128, quantizes_input=True)
    for x in signs / 256:
        assert_close(F.linear(np.tile(x, (rows, 1)), weight), np.tile(x @ signs.T, (rows, 1)))


def test_a_tiny_input_does_not_vanish_in_a_quantized_product():
    weight = quantized(np.ones((2, 32), np.float32), 4, 32, quantizes_input=False)
    np.testing.assert_allclose(F.linear(fw.full((1, 32), 1e-33), weight), 32e-33, rtol=1e-5)


@pytest.mark.parametrize("rows", [3, 9])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_quantized_input_that_is_not_finite_spoils_its_own_row_alone(rows, bad):
    x = values((rows, 64))
    x[0], x[1, 40] = 0, bad
    found = F.linear(x, quantized(weights(20, 64), 8, 32, quantizes_input=True)).numpy()
    assert not found[0].any()
    assert np.isnan(found[1]).all()
    assert np.isfinite(found[2:]).all()


@pytest.mark.parametrize(
    ("channels", "outputs", "kernel", "stride", "padding", "dilation", "groups"),
    [
        (3, 20, (7, 7), 2, 3, 1, 1),
        (20, 53, (1, 1), 1, 0, 1, 1),
        (20, 9, (1, 1), 2, 0, 1, 1),
        (6, 10, (2, 3), 3, 2, 2, 2),
        (190, 50, (3, 3), 2, 1, 1, 1),
        # Winograd's
        (16, 16, (3, 3), 1, 1, 1, 1),
        (150, 29, (3, 3), 1, 1, 1, 1),
        (34, 36, (3, 3), 1, 2, 1, 2),
        # Depthwise
        *[(5, 5, (size, size), stride, size // 2, 1, 5) for size in (3, 5, 7) for stride in (1, 2)],
        (5, 10, (2, 4), 1, 2, 2, 5),
        (5, 5, (3, 3), 3, 1, 1, 5),
    ],
)
def test_a_convolution_takes_planes_of_any_size(channels, outputs, kernel, stride, padding, dilation, groups):
    weight, bias = weights(outputs, channels // groups, *kernel), values(outputs)
    for plane in [(1, 3), (7, 7), (2, 75), (14, 18), (37, 35)] + [(1, 1)] * (kernel == (1, 1)):
        x = values((2, channels, *plane))
        expected = convolved(x, weight, stride, padding, dilation, groups) + bias[:, None, None]
        assert_close(F.conv2d(x, weight, bias, stride, padding, dilation, groups), expected, "float32")


def test_a_nan_reaches_only_the_outputs_that_read_it():
    x, weight = values((1, 16, 12, 13)), weights(16, 16, 3, 3)
    x[0, 3, 5, 6] = np.nan
    assert_close(F.conv2d(x, weight, padding=1), convolved(x, weight, 1, 1, 1, 1), "float32")


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_max_pooling_keeps_a_nan(size, stride, padding):
    x = values((2, 3, 9, 41)) - 9
    x[0, 1, 4, 20] = np.nan
    expected = windows_of(x, (size, size), stride, padding, fill=-np.inf).max((4, 5))
    assert_close(F.max_pool2d(x, size, stride, padding), expected, "float32")


@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (2, 9), (3, 1), (20, 20), (70, 300), (150, 140)])
@pytest.mark.parametrize("mask", [None, "causal", "bool", "float"])
def test_attention_over_several_blocks_of_keys(queries, keys, mask):
    q, k, v = values((2, 4, queries, 48)), values((2, 2, keys, 48), seed=1), values((2, 2, keys, 32), seed=2)
    given = {"bool": values((2, 1, queries, keys), "bool"), "float": values((4, queries, keys))}.get(mask)
    shares = np.exp(wide(q) @ wide(k).repeat(2, 1).swapaxes(2, 3) / 48**0.5)
    if mask == "bool":
        given[0, 0, 0] = False
    shares = (
        np.tril(shares) if mask == "causal" else shares * (np.exp(given) if mask == "float" else given if mask else 1)
    )
    expected = shares / np.maximum(shares.sum(-1, keepdims=True), 1e-300) @ wide(v).repeat(2, 1)
    found = F.scaled_dot_product_attention(q, k, v, given, is_causal=mask == "causal", enable_gqa=True)
    assert_close(found, expected, "float32")


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_nan_key_spoils_only_the_queries_that_see_it(is_causal):
    q, k, v = (values((1, 20, 16), seed=seed) for seed in range(3))
    k[0, 11, 0] = np.nan
    mask = None if is_causal else np.tri(20, dtype=bool)
    found = F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal).numpy()[0]
    assert np.isfinite(found[:11]).all()
    assert np.isnan(found[11:]).all()


@pytest.mark.parametrize("size", [1, 7, 64])
def test_a_rotary_embedding_matches_its_formula(size):
    x = values((2, 5, 3, size)).swapaxes(1, 2)
    cos, sin = values((2, 1, 5, size), seed=1), laid_out(values((5, size), "float16", seed=2), "stepped")
    expected = wide(x) * cos + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * wide(sin)
    assert_close(F.rotary_embedding(x, cos, sin), expected, "float32")


def test_a_cache_grows_in_place_and_keeps_every_earlier_one():
    rows = values((2, 3, 200, 5))
    caches = [fw.tensor(rows[:, :, :2])]
    for end in range(5, 200, 3):
        caches.append(F.extend_cache(caches[-1], rows[:, :, end - 3 : end]))
    assert len({cache.data_ptr() for cache in caches}) == 4
    for cache in caches:
        np.testing.assert_array_equal(cache.numpy(), rows[:, :, : cache.shape[2]])


def test_two_branches_of_a_cache_keep_their_own_rows():
    stem = F.extend_cache(fw.zeros(2, 1, 3), fw.zeros(2, 1, 3))
    aliases = [stem.detach(), stem[:, :1], stem, stem]
    branches = [F.extend_cache(alias, fw.full((2, 1, 3), float(mark))) for mark, alias in enumerate(aliases, 1)]
    assert [branch[1, :, 2].tolist() for branch in branches] == [[0, 0, 1], [0, 2], [0, 0, 3], [0, 0, 4]]


def test_a_cache_takes_what_cat_takes():
    assert F.extend_cache(fw.zeros(0), fw.ones(1, 2, 3)).shape == (1, 2, 3)
    assert F.extend_cache(fw.ones(1, 2), fw.ones(1, 2, dtype=fw.float64)).dtype == fw.float64
    assert F.extend_cache(F.extend_cache(fw.ones(1, 2), fw.ones(1, 2)), fw.ones(0, 2)).tolist() == [[1, 1]] * 2
    with pytest.raises(ValueError, match="cannot be joined"):
        F.extend_cache(fw.ones(1, 2), fw.ones(1, 3))


@pytest.mark.parametrize(("queries", "depth", "width"), [(1, 64, 64), (2, 5, 83), (1, 40, 1), (2, 1, 7)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_or_two_attend_to_a_cache(queries, depth, width, is_causal):
    q = values((2, queries, 6, depth)).swapaxes(1, 2)
    k, v = values((2, 2, 50, depth), seed=1)[:, :, :37], values((2, 2, 50, width), seed=2)[:, :, :37]
    mask = np.tri(queries, 37, dtype=bool) if is_causal else values((2, 1, queries, 37), seed=3) > 0
    scores = np.where(mask, wide(q) @ wide(k).repeat(3, 1).swapaxes(2, 3) / np.sqrt(depth), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    found = F.scaled_dot_product_attention(q, k, v, None if is_causal else mask, is_causal=is_causal, enable_gqa=True)
    assert_close(found, weights / weights.sum(-1, keepdims=True) @ wide(v).repeat(3, 1), "float32")


LAYERS = {
    "pointwise": (lambda: nn.Conv2d(20, 52, 1), (2, 20, 9, 11)),
    "one position": (lambda: nn.Conv2d(40, 52, 1), (2, 40, 1, 1)),
    "winograd": (lambda: nn.Conv2d(20, 52, 3, padding=1, bias=False), (2, 20, 9, 37)),
    "depthwise": (lambda: nn.Conv2d(52, 52, 3, padding="same", groups=52), (2, 52, 9, 19)),
    "line": (lambda: nn.Conv1d(4, 52, 3), (2, 4, 90)),
    "few rows": (lambda: nn.Linear(64, 52), (2, 64)),
    "many rows": (lambda: nn.Linear(64, 52), (3, 30, 64)),
    "short rows": (lambda: nn.Linear(3, 52), (9, 3)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_fused_steps_give_what_they_give_one_by_one(kind):
    make, shape = LAYERS[kind]
    layer, x = make(), fw.tensor(values(shape)) * 4
    steps = []
    if not isinstance(layer, nn.Linear):
        norm = (nn.BatchNorm1d if len(shape) == 3 else nn.BatchNorm2d)(52).eval()
        for seed, state in enumerate((norm.weight, norm.bias, norm.running_mean, norm.running_var)):
            state.copy_(np.abs(values(52, seed=seed)) + 0.5)
        steps.append(norm)
    residual = fw.tensor(values(layer(x).shape, seed=9))
    for activation in (nn.Identity(), F.relu, nn.ReLU6(), nn.Hardswish(), F.silu, nn.GELU(), nn.GELU("tanh")):
        expected = activation((steps[0](layer(x)) if steps else layer(x)) + residual)
        assert_close(nn.fused(x, layer, *steps, residual, activation), expected.numpy(), slack=2)
