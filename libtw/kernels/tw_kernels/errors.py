"""The errors of defining a kernel, and ``Error``, which tw exports as the base of all its own."""


class Error(Exception):
    """The base of every error that libtw raises."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes, and OSError would put a number before it.
        return str(getattr(self, "strerror", None) or (self.args[0] if self.args else ""))


class LanguageError(Error, TypeError):
    """A kernel uses something that the language does not have."""


class DefinitionError(Error, ValueError):
    """No kernel can have this name, block size, tile or architecture."""


class ArgumentError(Error, TypeError):
    """The arguments of a launch don't match the kernel's parameters."""
