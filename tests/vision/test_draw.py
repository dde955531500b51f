"""Drawings put the right pixels in the right places, from any kind of image."""

import collections
import copy
import sys

import matplotlib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from support.programs import ROOT, python, run
from support.vision import assert_refused
from tw import draw
from tw.structures import Boxes, Keypoints, Masks

pytestmark = pytest.mark.pure
PIXELS = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
BLACK = np.zeros((100, 160), np.uint8)
RED = 255, 0, 0

SPELLINGS = {
    "bytes": PIXELS,
    "bytes, channels first": PIXELS.transpose(2, 0, 1),
    "floats": PIXELS / 255,
    "floats to 255": PIXELS.astype(np.float32),
    "normalized": (PIXELS / 255 - 0.45) / 0.22,
    "float16": (PIXELS / 255).astype(np.float16),
    "uint16": PIXELS.astype(np.uint16) * 257,
    "int64": PIXELS.astype(np.int64),
    "reversed": PIXELS[::-1].copy()[::-1],
    "RGBA": np.dstack([PIXELS, np.full((20, 30), 255, np.uint8)]),
    "torch": torch.tensor(PIXELS).permute(2, 0, 1),
    "torch, channels last": torch.tensor(PIXELS / 255, requires_grad=True),
    "torch, a batch of one": torch.tensor(PIXELS).permute(2, 0, 1)[None].bfloat16(),
    "PIL": Image.fromarray(PIXELS),
}
DRAWINGS = {
    "boxes": lambda image: draw.boxes(image, [[3, 4, 20, 15]], ["a"]),
    "masks": lambda image: draw.masks(image, PIXELS[..., 0] > 128),
    "keypoints": lambda image: draw.keypoints(image, [[5, 5], [20, 12]], [(0, 1)]),
    "heatmap": lambda image: draw.heatmap(np.eye(3), image),
    "grid": lambda image: draw.grid([image, image]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_kind_of_image_gives_the_same_picture_and_is_left_alone(spelling):
    image = SPELLINGS[spelling]
    before = copy.deepcopy(image)
    assert_array_equal(draw.to_image(image), PIXELS)
    for drawing in DRAWINGS.values():
        picture = drawing(image)
        assert picture == drawing(PIXELS) != draw.to_image(PIXELS)
        assert picture._repr_png_().startswith(b"\x89PNG")
    assert np.all(np.asarray(image == before))


def test_grey_transparent_and_out_of_range_images():
    def values(image, *value_range):
        return np.asarray(draw.to_image(image, *value_range))[0, :, 1].tolist()

    assert values(np.array([[-0.04, 0.2, 1.04]])) == [0, 51, 255]
    assert values(np.array([[-1, 0.2]]), (-1, 1)) == [0, 153]
    assert values(np.array([[False, True]])) == [0, 255]
    assert values(Image.fromarray(np.array([[257, 65535]], np.uint16))) == [1, 255]
    assert values(Image.new("LA", (1, 1), (0, 0))) == [255]
    assert values(Image.new("RGB", (1, 1), "lime").convert("P")) == [255]
    assert draw.to_image(torch.zeros(3, 5, 4)).size == draw.to_image(np.zeros((5, 4, 3))).size
    assert draw.to_image(np.zeros((3, 5, 4))).size == (5, 3)


@pytest.mark.parametrize(
    ("low", "high"),
    [(-0.4, 1), (0, 1.4), (-0.3, 0.2), (-0.01, 0.01), (0.5, 2.6), (0, 9.5), (-120, 130), (0, 4e3)],
)
def test_floats_of_no_usual_range_are_stretched_and_not_clipped(low, high):
    ramp = np.linspace(low, high, 256)[None]
    assert_array_equal(np.asarray(draw.to_image(ramp))[0, :, 0], range(256))
    assert_array_equal(draw.grid(ramp.reshape(2, 1, 128), padding=0), draw.to_image(ramp))


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([0.2, 0.4], [51, 102]),
        ([-3.5, 100, 260.5], [0, 100, 255]),
        ([0.0, 9.0], [0, 9]),
        ([-0.5, 60.25], [0, 60]),
        ([1 - 1e-7, 1 + 1e-7], [255, 255]),
        ([1.2, 1.2], [255, 255]),
        ([-0.3, -0.3], [0, 0]),
    ],
)
def test_floats_of_a_usual_range_keep_their_brightness(values, levels):
    assert np.asarray(draw.to_image([values]))[0, :, 0].tolist() == levels


def test_alpha_has_its_own_scale():
    opaque = np.ones((20, 30, 1))
    assert_array_equal(draw.to_image(np.dstack([SPELLINGS["normalized"], opaque])), PIXELS)
    assert draw.to_image(SPELLINGS["RGBA"], (0, 510)) == draw.to_image(PIXELS, (0, 510))
    batch = np.dstack([PIXELS / 255, 255 * opaque])[None]
    assert_array_equal(draw.grid(batch, padding=0), PIXELS)


@pytest.mark.parametrize("width", [1, 3, 50])
def test_a_box_is_outlined_on_its_own_pixels(width):
    expected = np.zeros((100, 160, 3), np.uint8)
    expected[20:50, 10:70] = RED
    expected[20 + width : 50 - width, 10 + width : 70 - width] = 0
    for boxes in (
        [[10, 20, 70, 50], [500, 0, 1e30, 9]],
        Boxes([[40, 35, 60, 30]], (100, 160), "cxcywh"),
    ):
        assert_array_equal(draw.boxes(BLACK, boxes, colors="red", width=width), expected)


def ink(picture, color=(255, 255, 255)):
    return int((abs(np.asarray(picture).astype(int) - color).max(2) < 70).sum())


def test_labels_stay_whole_at_the_edges_and_beside_each_other():
    def lettering(*boxes):
        return ink(draw.boxes(BLACK, boxes, ["Ünïcödé"] * len(boxes), colors="navy", font_size=12))

    whole = lettering([40, 40, 90, 80])
    assert whole > 20
    assert lettering([-9, -9, 20, 20]) == lettering([155, 95, 170, 120]) == whole
    assert lettering([40, 40, 90, 80], [42, 41, 90, 80], [41, 42, 91, 79]) == 3 * whole


def test_labels_contrast_with_their_colour():
    grey = np.full((60, 90), 128, np.uint8)
    on_yellow = draw.boxes(grey, [[9, 30, 50, 50]], ["text"], colors="yellow", font_size=16)
    assert ink(on_yellow, (0, 0, 0)) > 20
    assert ink(on_yellow) == 0


def test_labels_come_from_fields_and_fix_the_colour():
    corners = [[10, 30, 60, 60], [90, 30, 150, 90]]
    boxes = Boxes(corners, BLACK.shape, labels=[1, 0], scores=[0.987, 0.5])
    named = draw.boxes(BLACK, boxes, class_names=["cat", "dog"], colors=RED)
    assert named == draw.boxes(BLACK, corners, ["dog 0.99", "cat\n0.50"], colors=[RED, "red"])
    assert draw.boxes(BLACK, boxes) == draw.boxes(BLACK, boxes[::-1])


def test_a_palette_by_label_does_not_depend_on_which_labels_occur():
    palette = {1: "red", 2: (0, 0, 255), 3: "lime"}
    picture = draw.masks(BLACK[:1, :3], np.array([[0, 3, 1]]), colors=palette)
    assert np.asarray(picture)[0].tolist() == [[0, 0, 0], [0, 255, 0], [255, 0, 0]]
    assert draw.boxes(BLACK, BOX, [2], colors=palette) == draw.boxes(BLACK, BOX, [2], colors="blue")
    assert draw.boxes(BLACK, BOX, [4], colors=palette) == draw.boxes(BLACK, BOX, [4])


def test_masks_are_tinted_and_outlined():
    mask = np.zeros((100, 160), bool)
    mask[10:20, 30:50] = True
    expected = np.zeros((100, 160, 3), np.uint8)
    expected[10:20, 30:50], expected[11:19, 31:49] = RED, (51, 0, 0)
    for masks in mask, mask[None] * 1.0, mask * 7, Masks(mask[None]):
        assert_array_equal(draw.masks(BLACK, masks, alpha=0.2, colors=RED), expected)
    assert draw.masks(BLACK, mask * 7) == draw.masks(BLACK, Masks(mask[None], labels=[7]))


def test_hidden_keypoints_take_their_limbs_with_them():
    points = Keypoints([[[20, 20, 1], [100, 20, 0.9], [20, 80, 0.2]]], BLACK.shape)
    picture = draw.keypoints(BLACK, points, [(0, 1), (0, 2)], threshold=0.5, colors=RED, width=4)
    assert [picture.getpixel((x, 20)) for x in (20, 60, 100)] == [RED] * 3
    assert not np.asarray(picture)[30:].any()


def test_heat_maps_use_the_colormap_and_show_what_is_unknown():
    values = np.array([[2, 3, 6, np.nan]])
    expected = matplotlib.colormaps["viridis"]([0.0, 0.25, 1.0], bytes=True)[:, :3].tolist()
    picture = draw.heatmap(values, colormap="viridis")
    assert np.asarray(picture)[0].tolist() == [*expected, [128, 128, 128]]
    over = draw.heatmap([[5]], BLACK, colormap="gray", value_range=(0, 1), alpha=0.2)
    assert np.unique(over).tolist() == [51]


def test_a_heat_map_of_classes_shows_no_class_between_them():
    for classes in np.array([[0, 9]]), np.ma.masked_equal([[0, 9, 5]], 5):
        assert np.unique(draw.heatmap(classes, BLACK, colormap="gray", alpha=1)).tolist() == [
            0,
            255,
        ]


def test_flow_has_the_middlebury_colours():
    vectors = [(0, 0), (2, 0), (2, -0.0), (1, 0), (0, 2), (-2, 0), (0, -2), (4, 0), (np.nan, 0)]
    expected = [(255, 255, 255), RED, RED, (255, 128, 128), (255, 229, 0), (0, 209, 255)]
    expected += [(88, 0, 255), (191, 0, 0), (0, 0, 0)]
    for flow in np.array([vectors]), torch.tensor([vectors]).permute(2, 0, 1):
        assert abs(np.asarray(draw.flow(flow, max_magnitude=2))[0] - np.array(expected)).max() <= 1
    assert np.unique(draw.flow(np.zeros((2, 3, 3)))).tolist() == [255]


def test_a_grid_is_in_reading_order():
    batch = torch.arange(5, dtype=torch.uint8).view(5, 1, 1, 1).expand(5, 3, 2, 2)
    sheet = np.asarray(draw.grid(batch, padding=1))
    assert sheet.shape == (7, 10, 3)
    assert sheet[1::3, 1::3, 0].tolist() == [[0, 1, 2], [3, 4, 255]]
    captioned = draw.grid([~BLACK, ~BLACK[:9]], 1, captions=["a", "long " * 99], font_size=20)
    assert ink(captioned, (0, 0, 0)) > 100


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1), (-2, 2.5)])
def test_a_batch_has_one_scale(low, high):
    levels = torch.tensor([[0, 255], [0, 1], [140, 150]])
    batch = (low + (high - low) * levels / 255).view(3, 1, 1, 2)
    assert_array_equal(np.asarray(draw.grid(batch, 1, padding=0))[..., 0], levels)


def test_captions_stay_whole_under_small_images():
    def lettering(side):
        white = np.ones((side, side), bool)
        return ink(draw.grid([white] * 2, captions=["automobile 0.97"] * 2), (0, 0, 0))

    assert lettering(28) == lettering(200) > 20


def test_curves_show_each_series_whatever_its_name():
    series = {r"_$\bad{$": torch.linspace(1, 0, 50), "accuracy": {40: torch.tensor(0.5)}}
    picture = draw.curves(series, smoothing=0.5, log_y=True, title="$^$", size=(229, 402))
    assert picture.size == (402, 229)
    plot = picture.crop((0, 0, 270, 229))
    assert ink(plot, (31, 119, 180)) > 200
    assert ink(plot, (255, 127, 14)) > 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [["long " * 60], [f"run {i}" for i in range(40)]])
def test_a_large_legend_is_whole_and_leaves_room_for_the_curves(names):
    picture = draw.curves({name: [0, 0] for name in names})
    assert ink(picture.crop((0, 398, 640, 400))) == 640 * 2
    is_curve = np.ptp(np.asarray(picture)[:, :400], axis=2) > 10  # all else is grey
    assert is_curve.any(0).sum() > 150


def test_long_names_keep_their_ends():
    first, second = (
        draw.curves({f"resnet50 lr=0.001 wd=0.05 warmup=500 seed={n}": [1]}) for n in (1, 2)
    )
    assert first != second


def test_missing_values_are_unknown_however_they_are_written():
    with_nan = draw.curves({"a": [1, np.nan, 3, 2]})
    loss = torch.tensor(1.0, requires_grad=True)
    assert draw.curves({"a": collections.deque([loss, None, 3, 2])}) == with_nan
    assert draw.heatmap(np.ma.masked_equal([[1, 99, 3]], 99)) == draw.heatmap([[1, np.nan, 3]])


def test_smoothing_does_not_drag_a_sparse_series():
    def line(smoothing):
        series = {"dense": [0] * 300, "sparse": {0: 1, 100: 9, 200: 2, 299: 7}}
        pixels = np.asarray(draw.curves(series, smoothing=smoothing))
        return (pixels == (255, 127, 14)).all(2)

    assert line(0.8)[line(0)].mean() > 0.95


def test_nothing_to_draw_leaves_the_image():
    for drawing, structure in [
        (draw.boxes, Boxes),
        (draw.masks, Masks),
        (draw.keypoints, Keypoints),
    ]:
        for nothing in [], structure([], (20, 30)):
            assert_array_equal(drawing(PIXELS, nothing), PIXELS)
    assert_array_equal(draw.masks(PIXELS, np.zeros((1, 20, 30), bool)), PIXELS)
    assert draw.grid([]).size == (1, 1)
    assert draw.curves({"loss": []}, log_y=True).size == draw.curves({}).size


def test_drawing_needs_neither_torch_nor_pyplot():
    code = """if True:
        import sys, numpy
        sys.modules["torch"] = None
        from tw import draw
        picture = draw.boxes(draw.curves({"loss": [3, 2]}), numpy.array([[9, 9, 50, 50]]), [1])
        print(draw.grid([picture], padding=0).size, "matplotlib.pyplot" in sys.modules)
    """
    assert python(code, DISPLAY="", MPLBACKEND="TkAgg") == "(640, 400) False\n"


def test_the_gallery_is_what_its_script_makes(tmp_path):
    run(sys.executable, ROOT / "docs/gallery/make.py", tmp_path)
    made, kept = (
        {path.name: Image.open(path).size for path in folder.glob("*.png")}
        for folder in (tmp_path, ROOT / "docs/gallery")
    )
    assert made == kept


BOX = [[1, 1, 5, 5]]
REFUSALS = [
    (lambda: draw.to_image(np.zeros((5, 6, 7))), "image must have shape (C, H, W) or (H, W, C)"),
    (lambda: draw.to_image("cat.png"), "image must be an array of real numbers, not str"),
    (lambda: draw.to_image(np.zeros((0, 4))), "image has no pixels"),
    (lambda: draw.to_image([[np.nan]]), "image must be finite"),
    (lambda: draw.to_image([[0, 4000]]), "give to_image() a value_range"),
    (lambda: draw.to_image(BLACK, (1, 1)), "value_range[1] must be above 1"),
    (lambda: draw.boxes(BLACK, [1, 1, 5, 5]), "boxes must have shape (N, 4)"),
    (lambda: draw.boxes(BLACK, [[9, 9, 5, 5]]), "boxes must be finite xyxy"),
    (lambda: draw.boxes(BLACK, Boxes(BOX, 50)), "boxes are for an image of size (50, 50)"),
    (lambda: draw.boxes(BLACK, Masks([], 50)), "boxes must be Boxes, not Masks"),
    (lambda: draw.boxes(BLACK, BOX, "a"), "labels must be a list"),
    (lambda: draw.boxes(BLACK, BOX, np.ones((1, 1))), "labels must be integers or texts"),
    (lambda: draw.boxes(BLACK, BOX, [0], class_names="cat"), "class_names must be a list"),
    (lambda: draw.boxes(BLACK, BOX, scores=[1, 2]), "scores must have shape (1,)"),
    (lambda: draw.boxes(BLACK, BOX, [-1], class_names=["a"]), "class_names has no name"),
    (lambda: draw.boxes(BLACK, BOX, colors=(1.0, 0.5, 0)), "colors must be names"),
    (lambda: draw.boxes(BLACK, BOX, colors=["red", "blue"]), "colors has 2 colours for 1"),
    (lambda: draw.boxes(BLACK, BOX, font="missing.ttf"), "font 'missing.ttf' can't be read"),
    (lambda: draw.boxes(BLACK, BOX, font=12), "font must be the path of a file"),
    (lambda: draw.masks(BLACK, np.ones((1, 5, 5))), "masks must have shape (N, 100, 160)"),
    (lambda: draw.masks(BLACK, BLACK + 0.5), "masks must hold only 0 and 1"),
    (lambda: draw.masks(BLACK, BLACK, alpha=2), "alpha must be"),
    (lambda: draw.keypoints(BLACK, BOX), "keypoints must have shape"),
    (lambda: draw.keypoints(BLACK, [[1, 1]], [(0, 1)]), "skeleton must pair points from 0 to 0"),
    (lambda: draw.heatmap(PIXELS), "values must have shape"),
    (lambda: draw.heatmap(BLACK, colormap="lava"), "colormap must name"),
    (lambda: draw.flow(PIXELS), "flow must have shape"),
    (lambda: draw.grid(BLACK), "images must be a batch"),
    (lambda: draw.grid([BLACK], captions=[]), "captions must have a text for each"),
    (lambda: draw.curves([1, 2]), "series must map names to values"),
    (lambda: draw.curves({"a": [[1, 2]]}), "series['a'] must be one value for each step"),
    (lambda: draw.curves({}, smoothing=1), "smoothing must be"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_bad_input_is_named(call, words):
    assert_refused(call, words)
