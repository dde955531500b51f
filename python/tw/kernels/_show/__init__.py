"""One HTML page that steps through what the simulator saw a kernel's first block do."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

from tw.kernels._show.launches import Launch, Shape, launch_of
from tw.kernels._show.recorder import record
from tw_kernels.shipped.entry import Entry

_SCRIPTS = ("replay.js", "grid.js", "words.js", "memories.js", "details.js", "main.js")


def _text(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def page_of(launch: Launch) -> str:
    style, script = _text("page.css"), "\n".join(['"use strict";', *map(_text, _SCRIPTS)])
    return Template(_text("page.html")).substitute(
        name=html.escape(launch.kernel.name),
        description=html.escape(launch.description),
        style=style,
        style_digest=_digest(style),
        script=script,
        script_digest=_digest(script),
        # With no "<" in it, no text can end the element that holds it.
        recording=json.dumps(record(launch), separators=(",", ":")).replace("<", "\\u003c"),
    )


def page(entry: Entry, shape: Shape | None = None) -> str:
    return page_of(launch_of(entry, shape))
