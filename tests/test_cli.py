"""The command line, against Pillow, SciPy and arrays made by hand."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms
from scipy import ndimage
from typer.testing import CliRunner

from gridwarp.backends import open_device
from gridwarp.cli import app

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, which holds a 16x12 RGB picture."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(noise(12, 16, 3)).save("in.png")


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def run(command, *more, status=0):
    result = CliRunner().invoke(app, [*command.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def picture(path):
    with Image.open(path) as image:
        return image.copy()


def pixels(path):
    return np.asarray(picture(path))


def pillow_resize(values, size, resample=Image.Resampling.BILINEAR):
    planes = np.moveaxis(np.atleast_3d(values).astype(np.float32), -1, 0)
    resized = [np.asarray(Image.fromarray(plane).resize(size, resample)) for plane in planes]
    return np.stack(resized, axis=-1).squeeze()


def test_module_resizes_the_sample():
    arguments = ["resize", ROOT / "examples/sample.png", "-o", "small.png", "--width", "320"]
    subprocess.run([sys.executable, "-m", "gridwarp", *arguments], check=True)
    assert picture("small.png").size == (320, 240)


def test_an_input_too_large_for_the_device_does_not_end_the_run(tmp_path, monkeypatch):
    device = open_device(require("opengl").device)
    monkeypatch.setattr(device, "abilities", replace(device.abilities, largest_buffer=4096))
    for name, length in (("large", 64), ("small", 8)):
        np.save(tmp_path / name, np.ones((length, length), np.float32))
    inputs = [str(tmp_path / name) for name in ("large.npy", "small.npy")]
    options = ["-o", str(tmp_path / "out"), "--scale", "2", "--device", "opengl"]
    assert CliRunner().invoke(app, ["resize", *inputs, *options]).exit_code == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["small.npy"]


def test_devices():
    assert run("devices").split()[:2] == ["cpu", "available"]


@pytest.mark.parametrize(
    ("option", "resample"),
    [("", Image.Resampling.BILINEAR), ("--mode cubic", Image.Resampling.BICUBIC)],
)
def test_resize_matches_pillow(option, resample):
    run(f"resize in.png -o out.png --width 7 --height 5 {option}")
    expected = pillow_resize(pixels("in.png"), (7, 5), resample).clip(0, 255)
    assert_allclose(pixels("out.png"), expected, atol=0.51)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("--width 8", (8, 6)),
        ("--height 5", (7, 5)),
        ("--width 6", (6, 5)),
        ("--scale 1.5", (24, 18)),
        ("--scale 0.001", (1, 1)),
    ],
)
def test_sizes(options, size):
    run(f"resize in.png -o out.png {options}")
    assert picture("out.png").size == size


def test_like_and_coordinates_are_passed_on():
    np.save("ramp.npy", np.array([[0, 1, 2, 3]], np.float32))
    options = "--width 7 --height 1 --like torch --mode linear --coordinates align_corners"
    run(f"resize ramp.npy -o out.npy {options}")
    assert_allclose(np.load("out.npy"), [np.arange(7) / 2], atol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_exif_orientation_is_applied_once(suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture("in.png").save(f"turned{suffix}", exif=exif)
    run(f"resize turned{suffix} -o out.png --width 12")
    assert_array_equal(pixels("out.png"), np.rot90(pixels("in.png"), -1))
    assert ExifTags.Base.Orientation not in picture("out.png").getexif()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_icc_profile_is_kept(suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture("in.png").save("tagged.png", icc_profile=profile)
    run(f"resize tagged.png -o out{suffix} --scale 2")
    assert picture(f"out{suffix}").info["icc_profile"] == profile


@pytest.mark.parametrize(
    ("mode", "saved"),
    [("L", "L"), ("1", "L"), ("P", "RGB"), ("CMYK", "CMYK"), ("F", "F"), ("I", "I")],
)
def test_picture_modes(mode, saved):
    source = picture("in.png").convert(mode)
    source.save("in.tif")
    run("resize in.tif -o out.tif --width 8")
    assert picture("out.tif").mode == saved
    assert_allclose(pixels("out.tif"), pillow_resize(source.convert(saved), (8, 6)), atol=0.51)


@pytest.mark.parametrize(("name", "dtype"), [("deep.png", "<u2"), ("deep.tif", ">u2")])
def test_sixteen_bit_grey_keeps_its_depth(name, dtype):
    values = noise(12, 16, dtype=np.uint16) * 251
    Image.fromarray(values.astype(dtype)).save(name)
    run(f"resize {name} -o out.png --width 8")
    assert_allclose(pixels("out.png"), pillow_resize(values, (8, 6)), atol=0.55)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_sixteen_bit_colour_is_refused(name):
    pytest.importorskip("cv2").imwrite(name, noise(4, 4, 3, dtype=np.uint16) * 251)
    assert "16-bit colour" in run(f"resize {name} -o out.png --scale 2", status=1)


def test_nearest_keeps_palette_indices():
    source = picture("in.png").quantize(5)
    source.save("labels.png")
    run("resize labels.png -o out.png --scale 2 --mode nearest")
    assert_array_equal(pixels("out.png"), np.asarray(source).repeat(2, 0).repeat(2, 1))
    assert picture("out.png").getpalette() == source.getpalette()


@pytest.mark.parametrize(
    ("pair", "options", "expected"),
    [
        ([[255, 0, 0, 255], [0, 255, 0, 0]], {}, [255, 0, 0, 128]),
        ([[0, 255], [255, 0]], {}, [0, 128]),
        ([[255, 0, 0], [0, 255, 0]], {"transparency": (0, 255, 0)}, [255, 0, 0, 128]),
        ([0, 255], {"transparency": 255}, [0, 128]),
    ],
)
def test_hidden_colours_do_not_bleed(pair, options, expected):
    Image.fromarray(np.array([pair], np.uint8)).save("pair.png", **options)
    run("resize pair.png -o out.png --width 1")
    assert_allclose(pixels("out.png")[0, 0], expected, atol=1)


def test_transparent_palette_becomes_rgba():
    source = Image.frombytes("P", (2, 1), bytes([0, 1]))
    source.putpalette([255, 0, 0, 0, 255, 0])
    source.save("pair.gif", transparency=1)
    run("resize pair.gif -o out --width 1")
    assert_allclose(pixels("out/pair.png")[0, 0], [255, 0, 0, 128], atol=1)


def test_a_format_that_would_drop_alpha_is_refused():
    picture("in.png").convert("RGBA").save("alpha.png")
    assert "cannot hold" in run("resize alpha.png -o out.jpg --scale 2", status=1)


def test_multi_frame_files_are_refused():
    picture("in.png").save("pages.tif", save_all=True, append_images=[picture("in.png")])
    assert "2 frames" in run("resize pages.tif -o out.png --scale 2", status=1)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_arrays(dtype):
    np.save("in.npy", noise(12, 16, dtype=dtype))
    run("resize in.npy -o out.npy --width 8")
    assert_allclose(np.load("out.npy"), pillow_resize(noise(12, 16), (8, 6)), atol=1e-3)


def test_rank_three_needs_a_layout():
    np.save("in.npy", noise(4, 6, 8, dtype=np.float32))
    assert "--layout" in run("resize in.npy -o out.npy --width 4", status=1)
    run("resize in.npy -o planes.npy --width 4 --layout CHW")
    run("resize in.npy -o volume.npy --width 4 --layout DHW")
    run("resize in.npy -o thin.npy --width 4 --depth 1 --layout DHW")
    shapes = [np.load(f"{name}.npy").shape for name in ("planes", "volume", "thin")]
    assert shapes == [(4, 3, 4), (2, 3, 4), (1, 6, 4)]


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_rotate_a_quarter_turn(indexing):
    run(f"warp in.png -o out.png --rotate 90 --width 12 --height 16 --indexing {indexing}")
    assert_array_equal(pixels("out.png"), np.rot90(pixels("in.png")))


def test_rotate_matches_scipy():
    values = noise(12, 16, dtype=np.float64)
    np.save("in.npy", values)
    run("warp in.npy -o out.npy --rotate -25 --fill 7")
    expected = ndimage.rotate(values, -25, reshape=False, order=1, mode="grid-constant", cval=7)
    assert_allclose(np.load("out.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    "option",
    [
        "--matrix 1,0,2,0,1,0",
        "--matrix 1,0,2;0,1,0;0,0,1",
        "--inverse 1,0,-2,0,1,0",
        "--matrix matrix.npy",
        "--flow flow.npy",
    ],
)
def test_shift_two_pixels_right(option):
    np.save("matrix.npy", [[1.0, 0, 2], [0, 1, 0]])
    np.save("flow.npy", np.full((12, 16, 2), (-2, 0), np.float32))
    run(f"warp in.png -o out.png --fill 10,20,30 {option}")
    expected = np.roll(pixels("in.png"), 2, axis=1)
    expected[:, :2] = 10, 20, 30
    assert_array_equal(pixels("out.png"), expected)


def test_padding():
    run("warp in.png -o out.png --matrix 1,0,2,0,1,0 --padding border")
    expected = np.pad(pixels("in.png")[:, :-2], [(0, 0), (2, 0), (0, 0)], "edge")
    assert_array_equal(pixels("out.png"), expected)


def test_a_translucent_fill_keeps_its_colour():
    picture("in.png").convert("RGBA").save("alpha.png")
    run("warp alpha.png -o out.png --matrix 1,0,2,0,1,0 --fill 200,100,0,128")
    assert_allclose(pixels("out.png")[0, 0], [200, 100, 0, 128], atol=2)


def test_nothing_is_overwritten_without_force():
    before = Path("in.png").read_bytes()
    assert "--force" in run("resize in.png -o . --width 8", status=1)
    assert Path("in.png").read_bytes() == before
    run("resize in.png -o . --width 8 --force")
    assert picture("in.png").size == (8, 6)


def test_outputs_never_collide():
    Path("other").mkdir()
    Image.new("RGB", (4, 4)).save("other/IN.PNG")
    output = run("resize in.png other/IN.PNG -o out --scale 1 --force", status=1)
    assert "already the output for in.png" in output
    assert_array_equal(pixels("out/in.png"), pixels("in.png"))


def test_a_failed_write_leaves_the_old_file():
    Path("out.webp").write_text("old")
    run("resize in.png -o out.webp --width 20000 --height 1 --force", status=1)
    assert Path("out.webp").read_text() == "old"
    assert sorted(os.listdir()) == ["in.png", "out.webp"]


def test_bad_files_are_named_and_the_rest_go_on():
    Path("text.png").write_text("no picture")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:200])
    np.save("objects.npy", np.array([[{}]]))
    np.save("empty.npy", np.zeros((0, 4)))
    np.save("cut.npy", np.zeros((40, 40)))
    os.truncate("cut.npy", 500)
    Path("blank.npy").touch()
    bad = ["text.png", "cut.png", "objects.npy", "empty.npy", "cut.npy", "blank.npy", "absent.png"]
    output = run("resize -o out --width 8", *bad, "in.png", status=1)
    assert all(f"error: {name}: " in output for name in bad)
    assert os.listdir("out") == ["in.png"]


def test_names_are_shown_as_text():
    name = "[bold]café 1.PNG"
    picture("in.png").save(name)
    output = run("resize -o out --width 8", name, "\x1b[2J.png", status=1)
    assert os.listdir("out") == [name]
    assert name in output
    assert r"\x1b[2J.png" in output


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("resize in.png -o out.png", 2, "either --scale"),
        ("resize in.png -o out.png --scale 2 --width 3", 2, "either --scale"),
        ("resize in.png -o out.png --scale nan", 2, "positive and finite"),
        ("resize in.png -o out.png --width 0", 2, "--width"),
        ("resize in.png -o out.xyz --width 3", 2, "-o must end in"),
        ("resize in.png in.npy -o out.png --width 3", 2, "is a folder"),
        ("resize in.png -o out.png --depth 3", 1, "no D axis"),
        ("resize in.png -o out.png --width 9999999", 1, "over the limit"),
        ("resize in.npy -o out.npy --scale 1e9", 1, "over the limit"),
        ("resize in.npy -o out.png --scale 2", 1, "only be saved as .npy"),
        ("resize in.png -o out.png --width 3 --mode blurry", 1, "mode must be"),
        ("resize in.png -o out.png --width 3 --device abacus", 1, "abacus"),
        ("warp in.png -o out.png", 2, "give one of"),
        ("warp in.png -o out.png --rotate 5 --matrix 1,0,0,0,1,0", 2, "give one of"),
        ("warp in.png -o out.png --rotate inf", 2, "finite"),
        ("warp in.png -o out.png --matrix 1,2,3", 2, "6 or 9 numbers"),
        ("warp in.png -o out.png --matrix shear", 2, "needs numbers"),
        ("warp in.png -o out.png --matrix 0,0,0,0,0,0", 1, "(?i)singular"),
        ("warp in.png -o out.png --flow absent.npy", 2, "--flow absent.npy"),
        ("warp in.png -o out.png --flow in.npy", 1, "needs the axes HWC"),
        ("warp in.png -o out.png --rotate 5 --fill 1,2", 1, "one a channel"),
    ],
)
def test_refusals(command, status, message):
    np.save("in.npy", noise(4, 4))
    assert re.search(message, run(command, status=status))
    assert sorted(os.listdir()) == ["in.npy", "in.png"]
