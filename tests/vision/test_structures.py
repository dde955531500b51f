"""Structures keep their fields, and stay on their image."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from support.vision import assert_refused
from tw.structures import Boxes, Keypoints, Masks, cat, crop, flip, pad, resize

pytestmark = pytest.mark.pure
SIZE = 12, 20
CORNERS = [[2, 2, 8, 6], [10, 4, 20, 12], [0, 8, 2, 10]]


def painted(corners, size):
    masks = torch.zeros(len(corners), *size, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(masks, corners.round().int().tolist(), strict=True):
        mask[y1:y2, x1:x2] = True
    return masks


@pytest.fixture
def boxes():
    masks = Masks(painted(torch.tensor(CORNERS), SIZE))
    fields = {"labels": [5, 6, 7], "scores": np.array([0.1, 0.2, 0.3]), "names": list("abc")}
    return Boxes(CORNERS, SIZE, masks=masks, **fields)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (-1, [2]),
        (np.int64(0), [0]),
        (torch.tensor(2), [2]),
        (slice(1, None), [1, 2]),
        (slice(None, None, -1), [2, 1, 0]),
        ([2, 2, -3], [2, 2, 0]),
        ([], []),
        ([True, False, True], [0, 2]),
        (torch.tensor([False, True, False]), [1]),
        (torch.tensor([1, 0], dtype=torch.uint8), [1, 0]),
        (np.arange(3)[::-1], [2, 1, 0]),
    ],
)
def test_indexing_carries_every_kind_of_field(boxes, index, rows):
    picked = boxes[index]
    assert picked.data.tolist() == [CORNERS[row] for row in rows]
    assert picked.labels.tolist() == [5 + row for row in rows]
    assert picked.names == ["abc"[row] for row in rows]
    assert picked.masks.to_boxes().data.tolist() == picked.data.tolist()
    assert (len(picked), picked.image_size) == (len(rows), SIZE)


def test_concatenation_undoes_iteration(boxes):
    nothing = Boxes([], SIZE, labels=[], scores=[], names=[], masks=Masks([], SIZE))
    joined = cat([nothing, *boxes, nothing])
    assert joined.names == boxes.names
    for part in "data", "labels", "scores":
        assert_close(getattr(joined, part), getattr(boxes, part))
    assert_close(joined.masks.data, boxes.masks.data)
    assert len(cat([nothing, nothing])) == 0


def test_to_moves_all_and_converts_only_floats(boxes):
    moved = boxes.to("meta", torch.float16)
    tensors = moved.data, moved.scores, moved.labels, moved.masks.data
    assert [each.dtype for each in tensors] == [torch.half, torch.half, torch.long, torch.bool]
    assert all(each.is_meta for each in tensors)
    assert (moved.names, boxes.device.type) == (boxes.names, "cpu")


def test_fields_change_in_a_copy_and_survive_pickling(boxes):
    changed = boxes.with_fields(labels=None, area=boxes.areas())
    assert (list(changed.fields), "area" in boxes.fields) == (
        ["masks", "scores", "names", "area"],
        False,
    )
    for again in pickle.loads(pickle.dumps(changed)), copy.deepcopy(changed):
        assert again.area.tolist() == again.masks.areas().tolist() == [24, 80, 4]
    assert repr(boxes.masks) == "Masks(3, image_size=(12, 20), fields=[])"


@pytest.mark.parametrize("second", [[3, 4], [3, 4, 5]])
def test_rows_stay_a_list_whether_or_not_they_are_of_one_length(second):
    parts = [Boxes(CORNERS[:1], SIZE, polygons=[rows]) for rows in ([1, 2], second)]
    assert cat(parts).polygons == [[1, 2], second]


def test_what_a_list_holds_follows_its_structure(boxes):
    rows = [torch.ones(1), [torch.ones(2)], boxes[:2]]
    moved = flip(boxes.with_fields(parts=rows)).to(torch.float64).parts
    assert moved[0].dtype == moved[1][0].dtype == moved[2].data.dtype == torch.float64
    assert moved[2].data.tolist() == [[12, 2, 18, 6], [0, 4, 10, 12]]


def test_no_labels_are_integers_like_any_others(boxes):
    labels = Boxes([], SIZE, labels=[]).labels
    assert torch.eye(8)[labels].shape == (0, 8)
    assert_close(torch.cat([labels, boxes.labels]), boxes.labels)


def test_arrays_of_any_layout_are_copied():
    corners = np.array(CORNERS, ">f4")[::-1]
    corners.flags.writeable = False
    boxes = Boxes(corners, SIZE, labels=np.arange(3, dtype=">i2"), names=np.array(list("abc")))
    assert (boxes.data.tolist(), boxes.labels.tolist()) == (CORNERS[::-1], [0, 1, 2])
    assert boxes.names == list("abc")


def test_resizing_keeps_whole_coordinates_whole():
    for side in range(1, 60):
        xy = torch.arange(side + 1.0).view(1, -1, 1).expand(1, -1, 2)
        assert torch.equal(resize(Keypoints(xy, side), size=(3 * side, 3 * side)).xy, 3 * xy)


def test_formats():
    boxes = Boxes([[1, 2, 4, 8], [-5, 9, 30, 9]], SIZE)
    assert boxes.convert("xywh").data.tolist() == [[1, 2, 3, 6], [-5, 9, 35, 0]]
    assert boxes.convert("cxcywh").clip().data.tolist() == [[2.5, 5, 3, 6], [10, 9, 20, 0]]
    assert boxes.nonempty().tolist() == [True, False]
    assert Boxes([[0, 0, 900, 900]], 1000).to(torch.half).areas() == 810000


MOVES = {
    "enlarge": partial(resize, size=(36, 40), interpolation="nearest"),
    "shrink": partial(resize, size=(6, 10), interpolation="nearest"),
    "crop": partial(crop, top=3, left=4, height=6, width=9),
    "crop beyond": partial(crop, top=-2, left=9, height=20, width=15),
    "crop before": partial(crop, top=-30, left=-4, height=9, width=9),
    "crop after": partial(crop, top=2, left=25, height=9, width=9),
    "flip": flip,
    "flip down": partial(flip, direction="vertical"),
    "pad": partial(pad, padding=(1, 2, 3, 4)),
}


@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("move", MOVES)
def test_annotations_stay_on_their_pixels(boxes, move, format):
    image = boxes.masks.data.float()  # each object has a channel of its own
    centres = Keypoints(boxes.convert("cxcywh").data[:, None, :2] + 0.25, SIZE)
    image, moved, centres = MOVES[move](image, boxes.convert(format), centres)
    assert moved.image_size == moved.masks.image_size == centres.image_size == image.shape[1:]
    assert (moved.format, moved.names) == (format, boxes.names)
    assert_close(painted(moved.xyxy, moved.image_size), image.bool())
    assert_close(moved.masks.data, image.bool())
    assert_close(moved.nonempty(), moved.masks.nonempty())
    for row in centres.nonempty().nonzero().flatten():
        x, y = centres.xy[row, 0].long()
        assert image[row, y, x] == 1
    assert boxes.data.tolist() == CORNERS


@pytest.mark.parametrize("move", MOVES)
def test_moves_of_no_objects(move):
    for nothing in Boxes([], SIZE), Keypoints([], SIZE, [(0, 1)]), Masks([], SIZE):
        moved = MOVES[move](nothing)
        assert (len(moved), moved.nonempty().shape) == (0, (0,))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", [(5, 7), (31, 33), (7, 1), (1, 7), (1, 1), (12, 1)])
def test_resizing_matches_pillow(interpolation, size):
    image, method = torch.rand(SIZE), Image.Resampling[interpolation.upper()]
    expected = torch.tensor(np.array(Image.fromarray(image.numpy()).resize(size[::-1], method)))
    move = partial(resize, size=size, interpolation=interpolation)
    if interpolation == "nearest":  # where a centre falls on an edge, either pixel will do
        assert (move(image) == expected).float().mean() > 0.9
        return
    assert_close(move(image), expected)
    assert_close(move(image.half()), expected.half(), rtol=0, atol=2e-3)
    bytes_ = move((255 * image).round().byte())
    assert_close(bytes_, (255 * expected).clamp(0, 255).round().byte(), rtol=0, atol=1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.uint32, torch.bfloat16])
@pytest.mark.parametrize("move", MOVES)
def test_images_keep_their_dtype(move, dtype):
    image = torch.randint(2, SIZE)
    assert_close(MOVES[move](image.to(dtype)), MOVES[move](image).to(dtype))


def test_an_image_size_may_be_an_array():
    assert Boxes([], torch.tensor(SIZE)).image_size == Boxes([], np.array(SIZE)).image_size == SIZE


def test_class_maps_are_not_blended_and_fill_is_for_images():
    classes = torch.randint(2, SIZE) * 2**40
    assert resize(classes, size=(7, 50)).unique().tolist() == [0, 2**40]
    image, masks = pad(torch.zeros(1, 1), Masks(torch.ones(1, 1, 1)), padding=(1, 0), fill=7)
    assert (image.tolist(), masks.data.tolist()) == ([[7, 0, 7]], [[[False, True, False]]])


INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.int64]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("leading", [(), (1,), (2,), (3,), (4,), (3, 1)])
@pytest.mark.parametrize("interpolation", [None, "bicubic", "nearest"])
def test_a_class_map_beside_photos_is_exact_or_refused(dtype, leading, interpolation):
    photos = torch.randint(256, (3, 3, *SIZE), dtype=torch.uint8)
    classes = torch.randint(2, (*leading, *SIZE)) * 100
    move = partial(resize, size=(24, 60), interpolation=interpolation)
    if dtype == torch.uint8 and interpolation != "nearest" and leading != (3,):
        assert_refused(lambda: move(photos, classes.byte()), "items[1] is uint8 and not RGB")
        return
    expected = classes.repeat_interleave(2, -2).repeat_interleave(3, -1)
    assert_close(move(photos, classes.to(dtype))[1], expected.to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize(("batch", "channels"), [((), 3), ((), 1), ((2,), 3), ((3,), 1)])
def test_a_uint8_map_of_an_image_takes_the_nearest_pixel(dtype, batch, channels):
    image = torch.randint(256, (*batch, channels, *SIZE)).to(dtype)
    classes = torch.randint(2, (*batch, *SIZE), dtype=torch.uint8) * 100
    move = partial(resize, size=(24, 60), interpolation="bilinear" if channels == 1 else None)
    expected = move(image), classes.repeat_interleave(2, -2).repeat_interleave(3, -1)
    assert_close(move(image, classes), expected)


def test_uint8_photos_are_interpolated():
    photo, classes = torch.randint(256, (3, *SIZE), dtype=torch.uint8), torch.randint(9, SIZE)
    picture = Image.fromarray(photo.permute(1, 2, 0).numpy())
    pixels = np.array(picture.resize((9, 7), Image.Resampling.BILINEAR))
    expected = torch.tensor(pixels).permute(2, 0, 1)
    assert_close(resize(photo, classes, size=(7, 9))[0], expected, rtol=0, atol=1)
    grey, _ = resize(photo[:1], classes, size=(7, 9), interpolation="bilinear")
    assert_close(grey, expected[:1], rtol=0, atol=1)


def test_a_fill_is_a_colour_or_a_class_but_not_both():
    photo, classes = torch.zeros(3, 2, 2, dtype=torch.uint8), torch.zeros(2, 2, dtype=torch.int64)
    for items in (photo, classes), (photo, classes.byte()), (photo[0], classes.byte()):
        assert_refused(partial(pad, *items, padding=1, fill=114), "a class in a class map")
        assert not any(moved.any() for moved in pad(*items, padding=1))
    for items in (photo, photo.float()), (classes, classes.int()):
        assert [moved.max() for moved in pad(*items, padding=1, fill=114)] == [114, 114]


def test_keypoints_change_sides_in_a_mirror_and_vanish_outside_a_crop():
    points = Keypoints([[[10, 1, 2], [13, 3, 1], [7, 4, 0]]], SIZE, flip_pairs=[(1, 2)])
    assert flip(points).data.tolist() == [[[10, 1, 2], [13, 4, 0], [7, 3, 1]]]
    assert crop(points, top=0, left=0, height=9, width=11).data[0, :, 2].tolist() == [2, 0, 0]


def test_moves_are_differentiable():
    def moved(image, corners):
        items = resize(image, Boxes(corners, (3, 4)), size=(4, 6))
        image, boxes = crop(*flip(*items), top=-1, left=1, height=4, width=4)
        return image, boxes.data

    arguments = torch.rand(3, 4).double(), torch.tensor([[0.3, 0.6, 2.2, 2.9]]).double()
    assert torch.autograd.gradcheck(moved, [each.requires_grad_() for each in arguments])


REFUSALS = [
    (lambda b: Boxes(CORNERS, SIZE, "ltrb"), "format must be one of"),
    (lambda b: Boxes([[10, 10, 4, 4]], SIZE), "size is negative in format 'xyxy'"),
    (lambda b: Boxes([1, 2, 3, 4], SIZE), "data must have shape (N, 4)"),
    (lambda b: Boxes([[1, 2], [3]], SIZE), "data must be a tensor or an array"),
    (lambda b: Boxes([[0, 0, 1, np.nan]], SIZE), "data must be finite"),
    (lambda b: Boxes(CORNERS, (3, 12, 20)), "image_size must be one integer or two"),
    (lambda b: b.with_fields(labels=[1]), "labels has 1 rows for 3 objects"),
    (lambda b: b.with_fields(labels="abc"), "labels must be a tensor or a list"),
    (lambda b: b.with_fields(clip=[1, 2, 3]), "'clip' can't be the name of a field"),
    (lambda b: b.with_fields(masks=Masks(torch.ones(3, 2, 2))), "masks is for an image of size"),
    (lambda b: b.lables, "Boxes has no 'lables'"),
    (lambda b: setattr(b, "labels", [1, 2, 3]), "use with_fields()"),
    (lambda b: b[3], "index 3 is out of range"),
    (lambda b: b[[True]], "index is a mask of 1 for 3"),
    (lambda b: b[:, 0], "index must pick objects"),
    (lambda b: b[0.5], "index must be an integer"),
    (lambda b: b.to(torch.int32), "dtype must be a floating-point one"),
    (lambda b: cat([]), "structures must hold at least one"),
    (lambda b: cat([b, b.masks]), "structures[1] must be Boxes"),
    (lambda b: cat([b, b.convert("xywh")]), "structures[1] has format 'xywh'"),
    (lambda b: cat([b, pad(b, padding=1)]), "structures[1] has image_size (14, 22)"),
    (lambda b: cat([b, b.with_fields(names=None)]), "structures[1] has fields"),
    (lambda b: cat([b, b.with_fields(names=[1, 2, 3])]), "names must have rows of one kind"),
    (lambda b: Keypoints(torch.ones(1, 2, 4), SIZE), "data must have shape (N, K, 3)"),
    (lambda b: Keypoints(torch.ones(1, 2, 3), SIZE, [(0, 2)]), "flip_pairs must name each"),
    (lambda b: Keypoints(torch.ones(1, 2, 3), SIZE, [1, 0]), "flip_pairs must hold pairs"),
    (lambda b: Masks(torch.rand(1, 2, 2)), "data must hold only 0 and 1"),
    (lambda b: Masks(torch.ones(1, 2, 2), SIZE), "data must have shape (N, 12, 20)"),
    (lambda b: flip(torch.ones(*SIZE, 3), b), "items[1] has an image size of (12, 20)"),
    (lambda b: flip(np.ones(SIZE)), "items[0] must be a tensor"),
    (lambda b: flip(b, direction="x"), "direction must be one of"),
    (lambda b: resize(b, size=8), "size must be a height and a width"),
    (lambda b: resize(b.masks.data[0].byte(), size=(8, 8)), "Pass a class map as x.long()"),
    (lambda b: crop(b, top=0, left=0, height=0, width=1), "height must be at least 1"),
    (lambda b: pad(b, padding=(1, 2, 3)), "padding must be 1, 2 or 4"),
    (lambda b: pad(torch.ones(2, 2).byte(), padding=1, fill=0.5), "fill is 0.5"),
    (lambda b: pad(torch.ones(2, 2).half(), padding=1, fill=1e6), "torch.float16 can't hold"),
    (lambda b: flip(torch.ones(2, 0)), "items[0] has no pixels"),
    (lambda b: Boxes([[0, 0, 1, 1j]], SIZE), "data must have a real dtype"),
    (lambda b: b.to("cpu", "float16"), "one of torch's, not 'float16'"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_bad_input_is_named(boxes, call, words):
    assert_refused(lambda: call(boxes), words)
