"""`warp`, against the reference, and its directions and orders against OpenCV and SciPy."""

import numpy as np
import pytest
import reference
from conftest import CHANNELS, DTYPES, LAYOUTS, Layout, dyadic, pairwise, random_array, random_fill
from reference import assert_rounded, assert_same

MODES = ("nearest", "linear", "cubic")
PADDINGS = ("zeros", "border", "reflect", "symmetric", "wrap")
SOURCES = ("inverse", "inverse_each", "flow", "flow_and_inverse", "coords")
# Input and output shapes in 3D. 2D takes the last axes.
SHAPES = {
    "tiny": ((2, 2, 3), (1, 3, 3)),
    "small": ((5, 11, 37), (3, 13, 37)),
    "medium": ((3, 40, 300), (2, 37, 300)),
    "wide": ((2, 3, 2100), (1, 2, 2100)),
}
# A position below 64 is a few float32 roundings from exact on each axis.
POSITION_ERROR = 8 * 2.0**-19


def random_affine(rng, rank, batch=()):
    """A matrix near the identity with which float32 computes exactly."""
    matrix = np.eye(rank, rank + 1) + dyadic(rng, (*batch, rank, rank + 1), 0.25, 64) / 4
    matrix[..., rank] = dyadic(rng, (*batch, rank), 3, 8)
    return matrix


def random_source(rng, source, x, size, indexing):
    """Arguments for the reference that say where to sample."""
    batch, rank = len(x), len(size)
    if source == "coords":
        lengths = np.float32(x.shape[2:])[:: -1 if indexing == "xy" else 1]
        return {"coords": (dyadic(rng, (batch, *size, rank), 1, 64) + 0.5) * lengths}
    arguments = {}
    if "inverse" in source:
        arguments["inverse"] = random_affine(rng, rank, (batch,) if "each" in source else ())
    if "flow" in source:
        return {**arguments, "flow": dyadic(rng, (batch, rank, *size), 4, 8)}
    return {**arguments, "size": size}


def check(backend, x, layout="planar", dtype=None, position_error=0, **options):
    layout = LAYOUTS[layout]
    expected = reference.warp(x, **options)
    if "flow" in options:
        pattern = layout.pattern if "C" in layout.pattern else "C*"
        options["flow"] = Layout(pattern, layout.memory).arrange(options["flow"])
    if "coords" in options and not layout.has_batch:
        options["coords"] = options["coords"][0]
    result = backend.warp(layout.arrange(x), layout=layout.name(x.ndim - 2), dtype=dtype, **options)
    assert_rounded(layout.restore(result), expected, x, dtype=dtype, position_error=position_error)


@pairwise(
    dtype=DTYPES,
    layout=LAYOUTS,
    channels=CHANNELS,
    source=SOURCES,
    padding=PADDINGS,
    shape=SHAPES,
    mode=MODES,
    rank=(2, 3),
    indexing=("xy", "ij"),
)
def test_matches_reference(
    backend, rng, dtype, layout, channels, source, padding, shape, mode, rank, indexing
):
    lengths, size = (axes[-rank:] for axes in SHAPES[shape])
    x = random_array(rng, LAYOUTS[layout].shape(2, channels, lengths), dtype)
    if not LAYOUTS[layout].has_batch:
        source = source.removesuffix("_each")
    where = random_source(rng, source, x, size, indexing)
    mode = "nearest" if dtype == "bool" else mode
    check(backend, x, layout, mode=mode, padding=padding, indexing=indexing, **where)


@pairwise(
    direction=("matrix", "inverse"),
    kind=("affine", "square_affine", "projective"),
    batch=((), (1,), (2,)),
    rank=(2, 3),
    indexing=("xy", "ij"),
    dtype=("float32", "float64"),
)
def test_matrices(backend, rng, direction, kind, batch, rank, indexing, dtype):
    matrix = np.eye(rank + 1) + rng.uniform(-0.1, 0.1, (*batch, rank + 1, rank + 1))
    matrix[..., :rank, rank] *= 20
    matrix[..., rank, :rank] *= 0.03
    if kind != "projective":
        matrix[..., rank, :] = np.eye(rank + 1)[rank]
    where = {direction: matrix[..., :rank, :] if kind == "affine" else matrix}
    x = random_array(rng, (2, 3, *(5, 11, 37)[-rank:]), dtype)
    error = POSITION_ERROR if dtype == "float32" else 0
    check(backend, x, indexing=indexing, position_error=error, **where)


def test_flow_is_added_before_a_forward_matrix(backend, rng):
    x, flow = random_array(rng, (2, 3, 11, 37)), dyadic(rng, (2, 2, 13, 40), 4, 8)
    check(backend, x, matrix=np.array([[2, 0, 1], [0, 0.5, -2]]), flow=flow)


@pytest.mark.parametrize("convert", [list, np.array, np.float32], ids=["list", "int", "float32"])
def test_matrix_moves_the_picture(backend, rng, convert):
    x = random_array(rng, (11, 37))
    expected = np.zeros_like(x)
    expected[1:, 3:] = x[:-1, :-3]
    result = backend.warp(x, matrix=convert([[1, 0, 3], [0, 1, 1]]))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("mode", MODES)
def test_quarter_turn_is_exact(backend, rng, mode):
    x = random_array(rng, (11, 37))
    result = backend.warp(x, matrix=[[0, 1, 0], [-1, 0, 36]], size=(37, 11), mode=mode)
    np.testing.assert_array_equal(result, np.rot90(x))


@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_is_numpys(backend, rng, padding):
    x = random_array(rng, (3, 4))
    mode = {"zeros": "constant", "border": "edge"}.get(padding, padding)
    result = backend.warp(x, matrix=[[1, 0, 10], [0, 1, 10]], size=(23, 24), padding=padding)
    np.testing.assert_array_equal(result, np.pad(x, 10, mode))


@pytest.mark.parametrize("padding", PADDINGS)
def test_nearest_rounds_to_even_and_then_pads(backend, rng, padding):
    x = random_array(rng, (1, 1, 3, 5))
    inverse = np.array([[0.5, 0, -12], [0, 0.5, -8]])
    check(backend, x, inverse=inverse, size=(40, 60), mode="nearest", padding=padding)


@pytest.mark.parametrize("layout", ["planar", "picture"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_picture_of_many_tiles(backend, rng, layout, dtype):
    x = random_array(rng, (1, 3, 300, 410), dtype)
    inverse = np.array([[0.875, -0.5, 60.25], [0.5, 0.875, -90.125]])
    check(backend, x, layout, inverse=inverse, size=(330, 520))


@pairwise(layout=("planar", "picture"), dtype=("uint8", "float32"), mode=MODES)
def test_fill_for_each_channel(backend, rng, layout, dtype, mode):
    x = random_array(rng, (1, 3, 11, 37), dtype)
    fill = random_fill(rng, "per_channel", 3, dtype)
    check(backend, x, layout, inverse=random_affine(rng, 2), size=(20, 50), mode=mode, fill=fill)


@pytest.mark.parametrize("source", ["inverse_each", "flow", "coords"])
@pytest.mark.parametrize(("pictures", "maps"), [(1, 3), (3, 1)])
def test_batch_of_one_broadcasts(backend, rng, source, pictures, maps):
    x = random_array(rng, (3, 3, 11, 37))
    check(backend, x[:pictures], **random_source(rng, source, x[:maps], (6, 40), "xy"))


@pytest.mark.parametrize(("source", "dtype"), [("uint8", "float32"), ("float32", "float16")])
def test_result_type(backend, rng, source, dtype):
    x = random_array(rng, (2, 3, 11, 37), source)
    check(backend, x, inverse=random_affine(rng, 2), dtype=dtype)


def test_half_precision_flow_is_added_in_float32(backend, rng):
    x = random_array(rng, (1, 3, 2, 2100), "float16")
    check(backend, x, flow=dyadic(rng, (1, 2, 2, 2100), 1, 64).astype(np.float16))


def test_out_leaves_its_surroundings_alone(backend, rng):
    x = random_array(rng, (11, 37, 3), "uint8")
    options = {"inverse": random_affine(rng, 2), "size": (7, 50), "layout": "HWC"}
    canvas = np.full((12, 60, 4), 77, np.uint8)
    expected, out = canvas.copy(), canvas[2:9, 5:55, :3]
    expected[2:9, 5:55, :3] = backend.warp(x, **options)
    assert backend.warp(x, out=out, **options) is out
    assert_same(canvas, expected)


def test_empty_result(backend, rng):
    result = backend.warp(random_array(rng, (2, 3, 4, 5)), matrix=np.eye(3), size=(0, 7))
    assert result.shape == (2, 3, 0, 7)


@pairwise(padding=PADDINGS, mode=MODES)
def test_non_finite_coords(backend, rng, padding, mode):
    values = np.float32([np.nan, np.inf, -np.inf, 1.25])
    coords = np.stack(np.meshgrid(values, values), axis=-1)[None]
    check(backend, random_array(rng, (1, 3, 5, 7)), coords=coords, mode=mode, padding=padding)


def test_horizon_gives_the_fill(backend):
    inverse = [[1, 0, 0], [0, 1, 0], [-0.25, 0, 1]]  # divides by zero where x is 4
    result = backend.warp(np.ones((8, 8), np.float32), inverse=inverse, fill=-1)
    np.testing.assert_array_equal(result[:, 4], -1)
    assert np.isfinite(result).all()


def test_matrix_means_what_it_does_in_opencv(backend, rng):
    cv2 = pytest.importorskip("cv2")
    x = random_array(rng, (11, 37, 3))
    # Its inverse has eighths only, which OpenCV's fixed-point positions hold exactly.
    matrix = np.linalg.inv([[0.875, -0.5, 3.25], [0.25, 1.125, -4], [0, 0, 1]])[:2]
    result = backend.warp(x, matrix=matrix, size=(13, 40), layout="HWC")
    np.testing.assert_allclose(result, cv2.warpAffine(x, matrix, (40, 13)), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("padding", "mode"),
    [
        ("zeros", "grid-constant"),
        ("border", "nearest"),
        ("reflect", "mirror"),
        ("symmetric", "reflect"),
        ("wrap", "grid-wrap"),
    ],
)
def test_inverse_means_what_it_does_in_scipy(backend, rng, padding, mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, inverse = random_array(rng, (5, 11, 37), "float64"), random_affine(rng, 3)
    result = backend.warp(x, inverse=inverse, indexing="ij", padding=padding, layout="DHW")
    assert_rounded(result, ndimage.affine_transform(x, inverse, order=1, mode=mode), x)


@pytest.mark.parametrize("fill", [np.nan, -np.inf])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_non_finite_fill_marks_only_what_lies_outside(backend, rng, mode, fill):
    x = random_array(rng, (9, 20))
    result = backend.warp(x, matrix=[[1, 0, 2], [0, 1, 0]], mode=mode, fill=fill)
    np.testing.assert_array_equal(result[:, 2:], x[:, :-2])
    np.testing.assert_array_equal(result[:, :2], np.full((9, 2), fill, np.float32))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.may_refuse(opengl="holds at most")
def test_points_past_an_axis_too_long_for_float32_give_the_fill(backend, mode):
    x = np.broadcast_to(np.float32(5), (1, 2**25 + 2))
    coords = np.array([[[np.inf, 0], [1e30, 0], [2**25, 0]]], np.float32)
    assert backend.warp(x, coords=coords, mode=mode).tolist() == [[0, 0, 5]]
