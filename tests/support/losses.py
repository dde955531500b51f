"""Whether a file's numbers are all named, as the parameter provider sees it."""

import warnings

import tw


def assert_loses(source, words):
    """Opening warns with these words."""
    with tw.open(source) as checkpoint:
        assert any(words in warning for warning in checkpoint.warnings), checkpoint.warnings


def assert_loses_nothing(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        params = tw.ParamsProvider()
        params.load(source)
    with tw.open(source) as checkpoint:
        assert sorted(params) == sorted(checkpoint)
