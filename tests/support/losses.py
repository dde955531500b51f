"""Whether a file's numbers are all named, as the parameter provider sees it."""

import warnings

import pytest

import tw


def assert_loses(source, words):
    """Opening warns with these words, and the provider fails unless it is told to skip."""
    with pytest.warns(UserWarning, match=words), tw.open(source) as checkpoint:
        assert any(words in warning for warning in checkpoint.warnings), checkpoint.warnings
    with pytest.raises(tw.Error):
        tw.ParamsProvider().load(source)
    with pytest.warns(UserWarning, match=words):
        tw.ParamsProvider().load(source, skip_unreadable=True)


def assert_loses_nothing(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        params = tw.ParamsProvider()
        params.load(source)
    with tw.open(source) as checkpoint:
        assert sorted(params) == sorted(checkpoint)
