"""Models on servers. Nothing more of this package is imported until a model string is read."""

from greenroom.handlers.models.backend import Backend, read_strings_with


def _read(name: str) -> Backend:
    from greenroom.handlers.providers.model import model

    return model(name)


read_strings_with(_read)
