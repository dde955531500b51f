"""Where a training step's time and memory go, from the traces of ``torch.profiler``."""

from tw._optional import require

require("msgspec", "tw.profiler")

from tw.profiler._report import Report, diff, load  # noqa: E402

__all__ = ["Report", "diff", "load"]

for _name in __all__:
    globals()[_name].__module__ = __name__
