"""meson-python, with the limited API turned off for free-threaded Python, which lacks that API.

meson-python refuses such a build unless it is given an option, which pyproject.toml can't make
depend on the interpreter.
"""

import sysconfig
from typing import Any

import mesonpy

get_requires_for_build_sdist = mesonpy.get_requires_for_build_sdist
get_requires_for_build_wheel = mesonpy.get_requires_for_build_wheel
get_requires_for_build_editable = mesonpy.get_requires_for_build_editable


def _adapted(settings: dict[str, Any] | None) -> dict[str, Any]:
    settings = dict(settings or {})
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        given = settings.get("setup-args", [])
        given = [given] if isinstance(given, str) else given
        settings["setup-args"] = ["-Dpython.allow_limited_api=false", *given]
    return settings


def build_sdist(directory: str, config_settings: dict[str, Any] | None = None) -> str:
    return str(mesonpy.build_sdist(directory, _adapted(config_settings)))


def build_wheel(
    directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    return str(mesonpy.build_wheel(directory, _adapted(config_settings), metadata_directory))


def build_editable(
    directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    return str(mesonpy.build_editable(directory, _adapted(config_settings), metadata_directory))
