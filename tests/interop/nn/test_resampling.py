"""Resizing, sampling and rearranging images, compared with torch."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fatwood as fw
from fatwood.nn import functional as F
from support.arrays import arrays, assert_close, shapes, values
from twins import assert_agree, few, flags, functions, planes, sizes, twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FACTORS = [0.3, 0.5, 0.7, 1.0, 1.05, 1.5, 1.7, 2, 2.1, 3, 10 / 3]


def targets(dims):
    """The options that give the size of a result."""
    size, factor = st.integers(1, 20), st.sampled_from(FACTORS)
    by_size = st.fixed_dictionaries({"size": size | st.tuples(*[size] * dims)})
    by_factor = {"scale_factor": factor | st.tuples(*[factor] * dims), "recompute_scale_factor": st.none() | flags}
    return by_size | st.fixed_dictionaries(by_factor)


def images(dims, dtype=None):
    shape = st.tuples(st.sampled_from([0, 1, 1, 2, 2, 2]), st.integers(1, 3), *[st.integers(1, 24 // dims)] * dims)
    return arrays(shape) if dtype is None else arrays(shape, dtype)


@pytest.mark.parametrize(("mode", "dims"), [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)])
@settings(few, max_examples=200)
@given(st.none() | flags, flags, st.data())
def test_interpolation_matches_torch(mode, dims, align_corners, antialias, data):
    x, options = data.draw(images(dims)), data.draw(targets(dims))
    # Antialiasing to a single column, torch wrongly repeats the first row.
    width = np.ravel(options.get("size") or np.multiply(x.shape[-1], options["scale_factor"]))[-1]
    options |= {"mode": mode, "align_corners": align_corners, "antialias": antialias and dims == 2 and bool(width >= 2)}
    assert_agree(functions("interpolate"), x, **options)


@few
@given(st.integers(1, 3), st.data())
def test_area_interpolation_matches_torch(dims, data):
    x, options = data.draw(images(dims)), data.draw(targets(dims))
    if np.min(np.multiply(x.shape[2:], options.get("scale_factor", 1))) >= 1:
        assert_agree(functions("interpolate"), x, mode="area", **options)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@few
@given(st.integers(1, 3), st.sampled_from(["float32", "float64", "float16", "uint8"]), st.data())
def test_nearest_interpolation_matches_torch(mode, dims, dtype, data):
    x, options = data.draw(images(dims, dtype)), data.draw(targets(dims))
    if np.min(np.multiply(x.shape[2:], options.get("scale_factor", 1))) >= 1:
        expected = torch.nn.functional.interpolate(torch.tensor(x.copy()), mode=mode, **options)
        np.testing.assert_array_equal(F.interpolate(x, mode=mode, **options).numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(("outer", "dtype"), [((), "float32"), ((), "float64"), ((1,), "float32"), ((1, 1), "float32")])
def test_rounding_picks_the_element_that_torch_does(mode, outer, dtype):
    by_size = [{"size": (*outer, size)} for size in range(1, 170, 3)]
    by_factor = [{"scale_factor": (*outer, factor)} for factor in FACTORS]
    for extent, options in itertools.product(range(4, 100, 2), by_size + by_factor):
        x = np.arange(extent, dtype=dtype).reshape(1, 1, *outer, extent)
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), mode=mode, **options)
        assert np.array_equal(F.interpolate(x, mode=mode, **options), expected), (extent, options)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(150, 333), (40, 51)])
def test_a_large_image_is_resized_as_in_torch(mode, size):
    x = values((2, 3, 97, 120))
    for antialias in {False, mode != "nearest"}:
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), size, mode=mode, antialias=antialias)
        assert_close(F.interpolate(x, size, mode=mode, antialias=antialias), expected.numpy(), slack=4)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Upsample", (None, 2)),
        ("Upsample", (None, (1.7, 2.1), "bicubic", False, True)),
        ("UpsamplingNearest2d", ((4, 9),)),
        ("UpsamplingBilinear2d", (None, 1.5)),
    ],
)
@settings(few, max_examples=10)
@given(arrays(shapes(4, 4, 1)))
def test_an_upsampling_layer_matches_torch(name, args, x):
    assert_agree(twins(name, *args), x)


def test_a_resize_to_the_same_size_is_a_copy():
    x = fw.ones(1, 1, 3)
    assert F.interpolate(x, 3).data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either size or scale_factor"),
        ({"size": 2, "scale_factor": 2}, "either size or scale_factor"),
        ({"size": [2]}, "one integer or 2"),
        ({"size": 0}, "at least 1"),
        ({"size": 2**62}, "too large"),
        ({"size": 2, "recompute_scale_factor": True}, "no meaning with a size"),
        ({"size": 2, "align_corners": False}, "no meaning in mode"),
        ({"size": 2, "antialias": True}, "bilinear or bicubic"),
        ({"size": 2, "mode": "linear"}, "takes 3 dimensions"),
        ({"size": 2, "mode": "lanczos"}, "mode is"),
        ({"scale_factor": [1, 2, 3]}, "one number or 2"),
        ({"scale_factor": float("nan")}, "at least 1"),
        ({"scale_factor": -2}, "at least 1"),
        ({"scale_factor": float("inf")}, "too large"),
    ],
)
def test_interpolate_refuses_options_that_do_not_fit(options, message):
    with pytest.raises(fw.Error, match=message):
        F.interpolate(fw.ones(1, 1, 3, 3), **options)


@pytest.mark.parametrize(
    ("mode", "dims"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3), ("nearest", 3)]
)
@settings(few, max_examples=80)
@given(st.sampled_from(["zeros", "border", "reflection"]), st.none() | flags, st.data())
def test_grid_sample_matches_torch(mode, dims, padding, align_corners, data):
    # A point halfway between two elements could round either way, and narrow floats hit those.
    x = data.draw(images(dims, st.sampled_from(["float64", "float32"]) if mode == "nearest" else None))
    grid = data.draw(arrays((len(x), *data.draw(shapes(dims, dims, 1)), dims), x.dtype.name))
    assert_agree(functions("grid_sample"), x, grid, mode, padding, align_corners, slack=4)


def test_grid_sample_covers_many_points_and_those_far_outside():
    grid = values((2, 30, 40, 2), "float64")
    grid[0, 0, :2] = [[1e15, 0], [0, -1e15]]
    assert_agree(functions("grid_sample"), values((2, 3, 9, 11), "float64"), grid)
    assert_agree(functions("grid_sample"), values((2, 3, 9, 11), "float64"), np.round(grid * 2) / 2, "nearest")


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_point_that_is_not_finite_leaves_the_others_alone(mode, padding):
    grid = np.float32([[np.nan, 0], [np.inf, -np.inf], [0, 0]]).reshape(1, 1, 3, 2)
    assert F.grid_sample(fw.ones(1, 1, 5, 5), grid, mode, padding)[0, 0, 0, 2].item() == 1


@settings(few, max_examples=60)
@given(st.integers(2, 3), st.none() | flags, st.data())
def test_affine_grid_matches_torch(dims, align_corners, data):
    size = data.draw(shapes(dims + 2, dims + 2, 1))
    assert_agree(functions("affine_grid"), data.draw(arrays((size[0], dims, dims + 1))), size, align_corners)


@few
@given(st.integers(1, 3), st.sampled_from(["float32", "bfloat16", "int64", "bool"]), st.data())
def test_shuffles_match_torch(factor, dtype, data):
    *outer, channels, height, width = data.draw(shapes(3, 5, 1, 3))
    deep = data.draw(arrays((*outer, channels * factor**2, height, width), dtype))
    assert_agree(twins("PixelShuffle", factor), deep)
    assert_agree(twins("ChannelShuffle", factor), deep)
    assert_agree(twins("PixelUnshuffle", factor), data.draw(arrays((*outer, 2, height * factor, 6), dtype)))


@few
@given(st.tuples(sizes(2, 1, 3), sizes(2, 1, 2), sizes(2, 0, 2), sizes(2, 1, 3)), st.data())
def test_unfold_and_fold_match_torch(window, data):
    x = planes(data, 2, 2)
    assert_agree(twins("Unfold", *window), x)
    try:
        shape = F.unfold(x, *window).shape
    except fw.Error:
        shape = (8, 1)
    assert_agree(twins("Fold", x.shape[-2:], *window), data.draw(arrays(shape)))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: F.grid_sample(x, fw.ones(0, 2, 3, 2)), (0, 4, 2, 3)),
        (lambda x: F.pixel_shuffle(x, 2), (0, 1, 8, 8)),
        (lambda x: F.pixel_unshuffle(x, 2), (0, 16, 2, 2)),
        (lambda x: F.unfold(x, 2), (0, 16, 9)),
        (lambda x: F.fold(x.flatten(2), 5, 2), (0, 1, 5, 5)),
        (lambda x: F.conv_transpose2d(x, fw.ones(4, 3, 2, 2)), (0, 3, 5, 5)),
        (lambda x: F.instance_norm(x, fw.ones(4), fw.ones(4)), (0, 4, 4, 4)),
    ],
)
def test_an_empty_batch_gives_an_empty_result(call, shape):
    assert call(fw.ones(0, 4, 4, 4)).shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.grid_sample(x, fw.ones(1, 2, 2, 3)), "does not fit"),
        (lambda x: F.grid_sample(x[0], fw.ones(1, 2, 1)), "images or volumes"),
        (lambda x: F.grid_sample(x[None], fw.ones(1, 1, 1, 1, 3), "bicubic"), "takes 4 dimensions"),
        (lambda x: F.grid_sample(x, fw.ones(1, 2, 2, 2), padding_mode="wrap"), "padding_mode is"),
        (lambda x: F.affine_grid(fw.ones(1, 2, 3), (2, 1, 4, 4)), r"theta must have shape \[2, 2, 3\]"),
        (lambda x: F.affine_grid(fw.ones(1, 2, 3), (1, 1, 2**62, 2**62)), "too large"),
        (lambda x: F.pixel_shuffle(x, 3), "not a multiple"),
        (lambda x: F.pixel_shuffle(x, 2**40), "not a multiple"),
        (lambda x: F.pixel_unshuffle(x, 0), "must be positive"),
        (lambda x: F.channel_shuffle(x, 3), "equal groups"),
        (lambda x: F.fold(x[0], 9, 2), "a multiple of 4 rows, and 64 columns"),
        (lambda x: F.unfold(x, 2**30, padding=2**30), "too large"),
        (lambda x: F.conv_transpose2d(x, fw.ones(3, 1, 2, 2)), "does not fit a weight"),
        (lambda x: F.conv_transpose2d(x, fw.ones(4, 1, 2, 2), stride=2**31 - 1), "too large"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(call, message):
    with pytest.raises(fw.Error, match=message):
        call(fw.ones(1, 4, 4, 4))
