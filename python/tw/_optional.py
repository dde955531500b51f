"""The packages that only some parts of tw need."""

import importlib
from types import ModuleType

from tw._errors import MissingPackageError

# By import name: what a package is called, and what pip calls it.
_PACKAGES = {
    "torch": ("PyTorch", "torch"),
    "PIL": ("Pillow", "pillow"),
    "matplotlib": ("Matplotlib", "matplotlib"),
    "msgspec": ("msgspec", "msgspec chartkick"),
    "chartkick": ("chartkick", "msgspec chartkick"),
}


def require(module: str, needed_by: str) -> ModuleType:
    """Import ``module``. If its package is not installed, say who needs it and how to get it.

    A package that is there but broken keeps its own error, which installing would not cure.
    """
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        title, distribution = _PACKAGES.get(package, (package, package))
        raise MissingPackageError(
            f"{needed_by} needs {title}: pip install {distribution}", name=package
        ) from None
    return importlib.import_module(module)
