"""The limit on what making sparse and expanded tensors dense adds to one load."""

import pytest
import torch

import tw
from support.tensors import assert_same
from tw._ffi import lib
from tw._native import call

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|quantize)")


def graph(nodes):
    return torch.sparse_coo_tensor([[0, nodes - 1], [1, 2]], [1.0, 2.0], (nodes, nodes))


def test_the_limit_counts_all_tensors_of_a_load(save):
    path = save([graph(16_000) for _ in range(12)])
    added = 12 * 4 * (16_000**2 - 2)
    with pytest.raises(
        tw.LimitError, match=f'{added} bytes.*max_expanded_bytes.*framework="torch"'
    ):
        tw.load(path)
    assert all(tensor.is_sparse for tensor in tw.load(path, framework="torch"))
    assert not tw.open(path).unreadable


def test_the_adjacency_of_pubmed_is_within_the_limit(save):
    checkpoint = tw.open(save({"fits": graph(19_717), "too_large": graph(24_000)}))
    assert list(checkpoint.unreadable) == ["too_large"]
    assert 'framework="torch"' in checkpoint.unreadable["too_large"]


def test_tied_and_expanded_tensors_add_nothing_to_a_load(save):
    sparse, expanded = graph(100), torch.ones(1).expand(100, 100)
    value = [sparse, sparse, expanded, expanded.T]
    loaded = tw.load(save(value), max_expanded_bytes=40_000)
    for ours, theirs in zip(loaded, value, strict=True):
        assert_same(ours, theirs.to_dense())


def test_copies_count_under_each_name_and_in_their_dtype(save):
    mask = torch.ones(1, dtype=torch.bool).expand(1001)
    checkpoint = tw.open(save([mask, mask, torch.ones(5000)]), max_expanded_bytes=8000)
    call(lib.tw_checkpoint_check_expansion, checkpoint._handle, lib.TW_FLOAT32)
    with pytest.raises(tw.LimitError, match="would add 16000 bytes"):
        call(lib.tw_checkpoint_check_expansion, checkpoint._handle, lib.TW_FLOAT64)


def test_tensors_without_names_count_too(save):
    with pytest.raises(tw.LimitError, match="max_expanded_bytes"):
        tw.load(save({graph(100), graph(100)}), max_expanded_bytes=50_000)
