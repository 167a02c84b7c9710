"""Models on servers. Nothing more of this package is imported until a model string is read."""

from greenroom.handlers.models.backend import Backend, read_strings_with
from greenroom.protocol.extras import import_on_use


def _read(name: str) -> Backend:
    model: Backend = import_on_use(f"{__name__}.model").model(name)
    return model


read_strings_with(_read)
