"""What the tests of tw.utils.load_weights share."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import tw
from support.optimizers import assert_identical
from tw.utils import load_weights


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


def network(seed, classes=3):
    torch.manual_seed(seed)
    model = named(
        body=named(conv=nn.Conv1d(2, 4, 1), norm=nn.BatchNorm1d(4)), head=nn.Linear(4, classes)
    )
    model.body(torch.randn(5, 2, 4))
    return model


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def assert_refused(model, source, message, **options):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(tw.Error, match=message):
        load_weights(model, source, **options)
    assert_identical(model.state_dict(), before)


WEIGHTS, OTHERS = network(1).state_dict(), network(2).state_dict()
