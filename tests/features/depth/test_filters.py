"""The filters against scipy.ndimage, their causal forms, and the two devices against each other."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from fbops import DataError, SpecError, features
from fbops.features.depth.stencils import (
    FLAT_TILINGS,
    MODES,
    NETWORK_SLOTS,
    TILINGS,
    median_source,
    stencil_source,
)
from tests.support.kernels import assert_compiles_for_gpu

RANDOM = np.random.default_rng(0)
SHAPES = [(1, 1), (1, 40), (40, 1), (2, 3), (19, 70)]
DISC = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
LOPSIDED = np.array([[1, 0, 0, 1], [1, 1, 0, 0]], bool)
CALLS = [
    ("gaussian_filter", {"sigma": 1.5}),
    ("gaussian_filter", {"sigma": (0.6, 12)}),
    ("gaussian_filter", {"sigma": (2, 0), "truncate": 2.5}),
    ("gaussian_filter", {"sigma": 2, "order": (0, 3), "radius": (3, 9)}),
    ("convolve", {"weights": RANDOM.normal(size=(3, 3))}),
    ("convolve", {"weights": RANDOM.normal(size=(4, 6)), "origin": (0, -3)}),
    ("convolve", {"weights": RANDOM.normal(size=(7, 9)) / 8}),
    ("convolve", {"weights": LOPSIDED}),
    ("median_filter", {"size": 1}),
    ("median_filter", {"size": 3}),
    ("median_filter", {"size": (4, 5), "origin": (0, 2)}),
    ("median_filter", {"footprint": DISC}),
    ("median_filter", {"footprint": LOPSIDED}),
    ("median_filter", {"size": (12, 11)}),
    ("grey_erosion", {"size": 3}),
    ("grey_erosion", {"size": (6, 50), "origin": (0, 7)}),
    ("grey_erosion", {"footprint": LOPSIDED}),
    ("grey_erosion", {"structure": RANDOM.normal(size=(3, 4))}),
    ("grey_erosion", {"structure": RANDOM.normal(size=(5, 5)), "footprint": DISC}),
]
each_call = pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def random_image(shape, dtype=np.float64, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def convolutions(name, image, given):
    """A linear filter's passes, each as arguments of `ndimage.convolve`."""
    if name == "convolve":
        return [given]
    axes = given.get("axes", range(image.ndim))
    defaults = {"sigma": 0, "order": 0, "radius": None, "mode": "reflect"}
    each = (np.broadcast_to(given.get(key, x), len(axes)).tolist() for key, x in defaults.items())
    impulse, passes = 1.0 * (np.arange(-99, 100) == 0), []
    for axis, sigma, order, radius, mode in zip(axes, *each, strict=True):
        if sigma:
            reach = {"radius": radius, "truncate": given.get("truncate", 4)}
            weights = np.trim_zeros(ndimage.gaussian_filter1d(impulse, sigma, 0, order, **reach))
            passes.append({**given, "weights": weights, "axes": (axis,), "mode": mode})
    return passes


def assert_equal_to_rounding(found, expected, image, passes):
    """At each pixel, relative to the same filter of absolute values, in which nothing cancels.

    A pass sums in float64, where the errors of n terms add up like a random walk, and is then
    rounded once to the image's type.
    """
    magnitude, relative = np.abs(image, dtype=np.float64), 0
    for given in passes:
        weights = np.abs(given["weights"], dtype=np.float64)
        placed = {key: given[key] for key in ("mode", "origin", "axes") if key in given}
        magnitude = ndimage.convolve(magnitude, weights, cval=abs(given.get("cval", 0)), **placed)
        relative += np.sqrt(weights.size) * np.finfo(np.float64).eps + np.finfo(image.dtype).eps
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    excess = np.abs(found.astype(np.float64) - expected) - relative * magnitude
    assert (excess <= 0).all(), excess.max()


def assert_agrees(name, image, given):
    found, expected = (getattr(home, name)(image, **given) for home in (features, ndimage))
    assert not np.shares_memory(found, image)
    if name in ("median_filter", "grey_erosion"):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert_equal_to_rounding(found, expected, image, convolutions(name, image, given))


@each_call
@each_dtype
def test_agrees_with_scipy_in_every_mode_and_on_images_smaller_than_the_kernel(
    name, arguments, dtype
):
    for shape, mode in product(SHAPES, MODES):
        assert_agrees(name, random_image(shape, dtype), {**arguments, "mode": mode, "cval": -0.3})


@each_call
@each_dtype
def test_small_pixels_stay_accurate_beside_huge_ones(name, arguments, dtype):
    image = random_image((40, 160), dtype)
    image[:5, :5] *= 1e12
    assert_agrees(name, image, arguments)


@pytest.mark.parametrize("mode", MODES)
def test_a_border_goes_on_for_any_number_of_image_lengths(mode):
    numpy_mode = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}.get(mode, mode)
    image = random_image((2, 3))
    padded = np.pad(image, 20, numpy_mode)
    for shift in range(41):
        weights = np.zeros((41, 41))
        weights[40 - shift, 40 - shift] = 1
        expected = padded[shift : shift + 2, shift : shift + 3]
        np.testing.assert_array_equal(features.convolve(image, weights, mode=mode), expected)


@pytest.mark.parametrize("count", [2, 9, 10, 25, 26, 49, 50, 81, 300])
def test_the_median_of_any_count_with_ties_and_infinities(count):
    ties = np.random.default_rng(count).choice([-np.inf, -2, -0.0, 0, 1, 7, np.inf], 900)
    for series in (ties, random_image(900), np.arange(900.0) ** 5):
        windows = np.lib.stride_tricks.sliding_window_view(series, count)
        found = features.median_filter(series, count, causal=True)[count - 1 :]
        np.testing.assert_array_equal(found, np.sort(windows)[:, count // 2])


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("gaussian_filter", 30, {"sigma": 2, "order": 1}),
        ("gaussian_filter", (9, 8), {"sigma": 1, "order": 2, "mode": ("wrap", "grid-constant")}),
        ("gaussian_filter", (9, 8), {"sigma": (1, 3), "axes": (1, 0)}),
        ("gaussian_filter", (9, 8), {"sigma": 0}),
        ("gaussian_filter", (0, 8), {"sigma": 1}),
        ("convolve", 30, {"weights": [1, 2, 4, 8], "origin": 1, "mode": "grid-wrap"}),
        ("convolve", (9, 8), {"weights": [1, 2, 4], "axes": 0}),
        ("convolve", (9, 8), {"weights": LOPSIDED, "origin": (-1, 1)}),
        ("convolve", (9, 8), {"weights": np.zeros((2, 2))}),
        ("convolve", 9, {"weights": [1, 2], "mode": "constant", "cval": np.array(2.0)}),
        ("median_filter", 30, {"size": 4, "origin": -2, "mode": "grid-mirror"}),
        ("median_filter", (4, 0), {"size": 3}),
        ("grey_erosion", 30, {"size": 20}),
        ("grey_erosion", (9, 8), {"size": (3, 2), "mode": ("constant", "wrap"), "cval": -1}),
        ("grey_erosion", (9, 8), {"structure": [0.5, 0, 1], "axes": (0,), "origin": 1}),
    ],
)
def test_series_axes_origins_and_a_mode_for_each_axis(name, shape, arguments):
    assert_agrees(name, random_image(shape), arguments)


def test_a_kernels_dimensions_follow_the_order_of_axes():
    image = random_image((9, 8))
    found = features.median_filter(image, footprint=LOPSIDED, origin=(0, 1), axes=(1, 0))
    expected = ndimage.median_filter(image, footprint=LOPSIDED.T, origin=(1, 0))
    np.testing.assert_array_equal(found, expected)


@each_call
def test_the_causal_past_stays_the_same_when_the_future_is_cut_off_or_changed(name, arguments):
    image = random_image((30, 20))
    for mode, cut in product(MODES, (1, 2, 17)):
        causal = partial(getattr(features, name), **arguments, mode=mode, causal=True)
        changed = np.vstack([image[:cut], np.full((5, 20), np.nan)])
        past = causal(image)[:cut].tobytes()
        assert causal(image[:cut]).tobytes() == causal(changed)[:cut].tobytes() == past


def test_causal_forms_are_scipys_with_the_kernel_moved_back():
    image, weights = random_image((30, 20)), random_image((4, 3))
    for mode in ("nearest", "constant"):
        for name in ("median_filter", "grey_erosion"):
            expected = getattr(ndimage, name)(image, (5, 3), origin=(2, 0), mode=mode)
            found = getattr(features, name)(image, (5, 3), mode=mode, causal=True)
            np.testing.assert_array_equal(found, expected, strict=True)
        moved = {"weights": weights, "origin": (-2, 0), "mode": mode}
        found = features.convolve(image, weights, mode=mode, causal=True)
        assert_equal_to_rounding(found, ndimage.convolve(image, **moved), image, [moved])
    half = np.exp(-0.5 * (np.arange(9) / 2) ** 2)
    in_time = {"weights": half[:, None] / half.sum(), "mode": "nearest", "origin": (-4, 0)}
    expected = ndimage.gaussian_filter1d(ndimage.convolve(image, **in_time), 1)
    passes = [in_time, *convolutions("gaussian_filter", image, {"sigma": (0, 1)})]
    found = features.gaussian_filter(image, (2, 1), causal=True)
    assert_equal_to_rounding(found, expected, image, passes)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gaussian_filter", {"sigma": 1, "radius": 1}),
        ("convolve", {"weights": [1, 1, 1]}),
        ("median_filter", {"size": 3}),
        ("median_filter", {"footprint": [1] * 131}),
        ("grey_erosion", {"size": 3}),
    ],
)
def test_a_nan_spoils_just_the_pixels_that_read_it(name, arguments):
    series = random_image(400)
    series[200] = np.nan
    reach = len(arguments.get("footprint", "...")) // 2
    found = getattr(features, name)(series, **arguments)
    assert np.flatnonzero(np.isnan(found)).tolist() == list(range(200 - reach, 201 + reach))


def test_answers_in_the_form_it_was_given():
    image = random_image((6, 5), np.float32)
    expected = ndimage.median_filter(image, 3)
    frame = pd.DataFrame(image, index=list("abcdef"), columns=100 + np.arange(5) / 4)
    like = pd.DataFrame(expected, frame.index, frame.columns)
    pd.testing.assert_frame_equal(features.median_filter(frame, 3), like)
    for view in (np.asfortranarray(image), image.astype(">f4"), np.repeat(image, 2, 1)[:, ::2]):
        np.testing.assert_array_equal(features.median_filter(view, 3), expected, strict=True)
    wide = features.median_filter(image, 3, output=float)
    np.testing.assert_array_equal(wide, expected.astype(float), strict=True)
    assert features.median_filter(image, 3, output=image) is image
    np.testing.assert_array_equal(image, expected)
    assert features.convolve(np.array([1, 2]), [0.25]).tolist() == [0.25, 0.5]
    for gappy in (pd.Series([1, None], dtype="Int64"), np.ma.masked_equal([1, 2], 2), [1, None]):
        np.testing.assert_array_equal(features.grey_erosion(gappy, 1), [1, np.nan])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gaussian_filter", {"sigma": -1}, "sigma must be a number, 0 or more, not -1"),
        ("gaussian_filter", {"sigma": np.nan}, "sigma must be a number"),
        ("gaussian_filter", {"sigma": 1e300}, "the most is 16,777,216"),
        ("gaussian_filter", {"sigma": (1, 2, 3)}, "sigma has 3 values for 2 axes"),
        ("gaussian_filter", {"sigma": 1, "mode": "reflct"}, "did you mean 'reflect'"),
        ("gaussian_filter", {"sigma": 1, "order": 1, "causal": True}, "order must be 0 along time"),
        ("gaussian_filter", {"sigma": 1, "axes": (0, -2)}, "must be distinct"),
        ("gaussian_filter", {"sigma": 1, "output": np.int32}, "must be float32 or float64"),
        ("gaussian_filter", {"sigma": 1, "output": np.empty((2, 2))}, "output has the shape"),
        ("gaussian_filter", {"sigma": 1, "output": np.broadcast_to(0.0, (4, 4))}, "read-only"),
        ("convolve", {"weights": [1, 2]}, "it needs 2 dimensions"),
        ("convolve", {"weights": np.ones((3, 3)), "origin": 2}, "it goes from -1 to 1"),
        ("median_filter", {}, "give size or footprint"),
        ("median_filter", {"size": 2.5}, "size must be a whole number, 1 or more, not 2.5"),
        ("median_filter", {"size": 3, "origin": 1, "causal": True}, "sets the origin along time"),
        ("grey_erosion", {"footprint": np.zeros((2, 2))}, "footprint is all zeros"),
        ("grey_erosion", {"structure": [[np.nan]]}, "structure holds NaN"),
        ("grey_erosion", {"footprint": DISC, "structure": [[1]]}, "and structure"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(SpecError, match=f"^{name}: .*{message}"):
        getattr(features, name)(np.ones((4, 4)), **arguments)


@pytest.mark.parametrize("image", [3.0, np.ones((2, 2, 2)), ["a"], np.ones(3, complex), [[1], []]])
def test_what_is_no_image_is_refused(image):
    with pytest.raises(DataError, match=r"^median_filter: input must"):
        features.median_filter(image, 3)


def test_the_gpus_tiling_changes_no_bit(monkeypatch):
    def results():
        image = random_image((45, 70), np.float32)
        return [getattr(features, name)(image, **given).tobytes() for name, given in CALLS]

    expected = results()
    monkeypatch.setitem(TILINGS, "cpu", TILINGS["gpu"])
    assert results() == expected


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "source",
    [
        stencil_source(32, TILINGS["gpu"]),
        stencil_source(64, FLAT_TILINGS["gpu"]),
        median_source(32, 25),
        median_source(64, 9),
    ],
)
def test_compiles_for_the_gpu(source):
    assert_compiles_for_gpu(source)


@pytest.mark.gpu
@each_dtype
def test_the_gpu_gives_the_same_bits(dtype, gpu):
    odd = random_image((37, 600), dtype)
    for seed, value in enumerate((np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal)):
        odd[random_image(odd.shape, seed=seed + 2) > 3.3] = value
    odd[:12, :50] = np.copysign(0, odd[:12, :50])
    networks = [("median_filter", {"size": round(slots**0.5)}) for slots in NETWORK_SLOTS]
    images = [odd, *(random_image(shape, dtype) for shape in SHAPES)]
    for (name, arguments), image, mode in product(CALLS + networks, images, MODES):
        given = {**arguments, "mode": mode, "cval": 0.1, "causal": mode == "nearest"}
        moved = {k: gpu.array(x) for k, x in given.items() if np.ndim(x) == 2 and mode == "wrap"}
        found = getattr(features, name)(gpu.array(image), **given | moved)
        assert isinstance(found, gpu.xp.ndarray)
        expected = getattr(features, name)(image, **given)
        assert gpu.host(found).tobytes() == expected.tobytes(), (name, given, image.shape)


@pytest.mark.gpu
def test_a_cudf_frame_gives_one(gpu):
    import cudf

    frame = pd.DataFrame(random_image((6, 3), np.float32), list("abcdef"), list("xyz"))
    found = features.gaussian_filter(cudf.from_pandas(frame), 1).to_pandas()
    assert (list(found.index), list(found.columns)) == (list("abcdef"), list("xyz"))
    np.testing.assert_array_equal(found, features.gaussian_filter(frame, 1), strict=True)
