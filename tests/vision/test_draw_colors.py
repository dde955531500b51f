"""Different labels get colours that can be told apart, and keep them from picture to picture."""

import matplotlib
import numpy as np
import pytest

from tw import draw

pytestmark = pytest.mark.pure
NAMES = [f"class {i}" for i in range(80)]


def mask_colors(labels, **options):
    """The colour of each label, from a picture in which each has one pixel."""
    masks = np.eye(len(labels), dtype=bool)[:, None]
    picture = draw.masks(np.zeros((1, len(labels))), masks, labels, alpha=1, **options)
    return [tuple(color) for color in np.asarray(picture)[0].tolist()]


def least_distance(colors):
    points = np.array(colors, float)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return distances[np.triu_indices(len(points), 1)].min()


@pytest.mark.parametrize(
    "labels",
    [
        list(range(91)),
        list(range(1, 1400, 16)),
        list(range(1, 9000, 97)),
        NAMES,
        [None] * 90,
        [None, 0, "0", 0.5, -97, 2**70],
    ],
    ids=["COCO", "multiples of 16", "one first choice", "names", "no labels", "mixed"],
)
def test_labels_differ_clearly(labels):
    assert least_distance(mask_colors(labels)) > 30


def test_more_ids_than_the_eye_tells_apart_still_differ():
    ids = np.arange(1, 4097).reshape(64, 64) * 1000
    pixels = np.asarray(draw.masks(np.zeros((64, 64)), ids, alpha=1))
    assert len(np.unique(pixels.reshape(-1, 3), axis=0)) == ids.size
    assert least_distance(mask_colors(list(range(256)))) > 15


def test_a_label_keeps_its_colour_unless_another_has_the_same_first_choice():
    alone = [mask_colors([label])[0] for label in range(97)]
    assert mask_colors([*range(500, 520), *NAMES, *range(97)])[-97:] == alone
    assert mask_colors([98, 5]) == [alone[1], alone[5]]
    assert mask_colors([98, 1])[0] == mask_colors([98, 1, 40, 300])[0] != alone[1]
    assert mask_colors(NAMES) == mask_colors(NAMES[::-1])[::-1]


def test_the_palette_avoids_the_colours_that_are_given():
    (red,) = mask_colors([0])
    nearly = red[0] - 5, *red[1:]
    colors = mask_colors([0, 7], colors={7: nearly})
    assert colors[1] == nearly
    assert least_distance(colors) > 30


def test_boxes_and_skeletons_are_coloured_as_masks_are():
    image, places = np.zeros((20, 400)), range(10, 400, 20)
    boxes = draw.boxes(image, [[x, 10, x + 1, 11] for x in places])
    skeletons = draw.keypoints(image, [[[x + 0.5, 10.5]] for x in places], width=3)
    for picture in boxes, skeletons:
        assert [picture.getpixel((x, 10)) for x in places] == mask_colors([None] * len(places))


def test_curves_differ_whatever_the_style_sheet():
    series = {f"run {i}": [i, i] for i in range(25)}
    with matplotlib.rc_context({"axes.prop_cycle": "cycler(color='rb')", "lines.linewidth": 4}):
        pixels = np.asarray(draw.curves(series, size=(600, 640)))[30:540, 100:400]
    colors, counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
    # A curve is three pixels thick or more, so that its colour is far commoner than its edges' are.
    commonest = colors[np.argsort(-counts)[1:26]]
    assert least_distance(commonest) > 30
