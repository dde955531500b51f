"""Each storage or array in a file is reachable by a name, or is reported."""

import io
import lzma
import pickle
import warnings
from collections import OrderedDict

import numpy as np
import pytest
import torch

import tw
from support.files import records_of, zip_of


class Table(dict):
    pass


class Row(list):
    pass


def with_attribute(container, value):
    container.extra = value
    return container


def tensor_with(value):
    return with_attribute(torch.zeros(1), value)


HIDING_PLACES = {
    "set": (lambda t: {t}, "x.0"),
    "frozenset": (lambda t: frozenset([t]), "x.0"),
    "key": (lambda t: {t: "best"}, "x.0"),
    "OrderedDict": (lambda t: with_attribute(OrderedDict(n=1), t), "x.extra"),
    "dict": (lambda t: with_attribute(Table(n=1), t), "x.extra"),
    "list": (lambda t: with_attribute(Row([1]), {"deep": [t]}), "x.extra.deep.0"),
}


@pytest.fixture(params=HIDING_PLACES)
def place(request):
    return HIDING_PLACES[request.param]


def test_a_tensor_without_a_name_is_reported_and_stops_the_provider(save, container, place):
    hide, where = place
    path = save({"w": torch.ones(2), "x": hide(torch.ones(3, 5))}, container)
    report = rf"{path.name}.*float32 \(3, 5\) at '{where}', is not listed"
    with pytest.warns(UserWarning, match=report):
        assert list(tw.open(path)) == ["w"]

    params = tw.ParamsProvider()
    with pytest.raises(tw.UnsupportedError, match=report):
        params.load(path)
    assert not params
    with pytest.warns(UserWarning, match=report) as seen:
        params.load(path, skip_unreadable=True)
    assert (list(params), len(seen)) == (["w"], 1)


def test_a_file_with_weights_never_opens_as_empty(save, place):
    hide, where = place
    weight = torch.randn(3, 5)
    with tw.open(save({"x": hide(weight)})) as checkpoint:
        assert list(checkpoint) == [where]
        assert torch.equal(checkpoint[where].torch(), weight)


def test_arrays_and_the_attributes_of_tensors_are_searched_too(save):
    value = {"w": tensor_with({torch.ones(7)}), "x": with_attribute(Table(n=1), np.ones(4))}
    with pytest.warns(UserWarning, match="is not listed") as seen:
        tw.open(save(value))
    assert ["(7,)" in str(seen[0].message), "(4,)" in str(seen[1].message)] == [True, True]


def test_what_has_a_name_elsewhere_or_no_values_is_not_reported(save):
    layer = torch.nn.Linear(3, 2)
    layer(torch.ones(3)).sum().backward()
    optimizer = torch.optim.Adam(layer.parameters())
    optimizer.step()  # its state has the parameters as keys
    others = {layer.weight.detach()[1:], torch.ones(0), torch.ones(2, device="meta")}
    with warnings.catch_warnings(action="error"):
        tw.ParamsProvider().load(save({"layer": layer, "optimizer": optimizer, "others": others}))


def test_the_rest_of_a_storage_is_reported(save):
    whole = torch.arange(8.0)
    for named in (whole[:4], whole[::7]):
        with pytest.warns(UserWarning, match="is not listed"):
            tw.open(save({"part": named, "x": {whole[2:6]}}))


def test_a_loss_with_no_tensor_beside_it_is_an_error():
    content = pickle.dumps({"version": 1}) + pickle.dumps({"w": np.ones(3)})
    with pytest.raises(tw.UnsupportedError, match="none of its tensors can be read"):
        tw.open(content)
    with pytest.warns(UserWarning, match="only the first"):
        assert tw.load(content) == {"version": 1}


def test_the_provider_passes_other_warnings_on(save):
    content = zip_of(records_of(save({"w": torch.ones(2)}))) + b"padding"
    params = tw.ParamsProvider()
    with pytest.warns(UserWarning, match="7 bytes"):
        params.load(content)
    assert list(params) == ["w"]


def test_an_earlier_save_in_the_same_file_is_a_loss():
    file = io.BytesIO()
    np.savez(file, first=np.ones(2))
    np.savez(file, second=np.ones(2))
    with pytest.raises(tw.UnsupportedError, match="only the last save"):
        tw.ParamsProvider().load(file.getvalue())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.ones(3).astype(object), "array of objects"), (lzma.compress(bytes(range(200))), "xz")],
    ids=["objects", "xz"],
)
def test_what_may_hide_numbers_is_mentioned(value, words, protocol):
    assert words in tw.open(pickle.dumps({"x": value}, protocol)).warnings[0]
