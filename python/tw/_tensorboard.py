"""The plugin that TensorBoard finds through the package's entry point.

It lies outside tw.profiler so that TensorBoard still starts where the profiler's packages are
not installed. The plugin's tab then says what to install.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any
from wsgiref.types import WSGIApplication

from tensorboard.plugins import base_plugin
from werkzeug import Response

from tw._errors import MissingPackageError
from tw._optional import require

if TYPE_CHECKING:
    from tw.profiler._server import Site


def _entry(statement: str) -> WSGIApplication:
    """A module that TensorBoard runs in a frame, whose base is the plugin's folder."""
    return Response(f"export function render() {{ {statement} }}\n", mimetype="text/javascript")


def _folders(context: Any) -> list[Path]:
    if context.logdir and not context.flags.logdir_spec:
        named = [context.logdir]
    else:  # as in "name:/a/folder,/another"
        named = [part.rpartition(":")[2] for part in context.flags.logdir_spec.split(",") if part]
    return [Path(name).expanduser() for name in named]


class Plugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "tw_profiler"

    def __init__(self, context: Any) -> None:
        self._site: Site | None = None
        self._apps: dict[str, WSGIApplication]
        try:
            require("chartkick", "The profiler's page")
            from tw.profiler import _server
        except MissingPackageError as error:
            self._apps = {"/entry.js": _entry(f"document.body.append({json.dumps(str(error))});")}
        else:
            self._site = _server.Site(_folders(context), limit=None, any_name=False)
            entry = _entry('location.replace(new URL("page", document.baseURI));')
            self._apps = {"/entry.js": entry, "/page": self._site.page, "/part": self._site.part}

    def is_active(self) -> bool:
        return bool(self._site and self._site.traces())

    def get_plugin_apps(self) -> dict[str, WSGIApplication]:
        return self._apps

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(
            es_module_path="/entry.js", tab_name="tw profile", disable_reload=True
        )
