"""The type variables of the public classes. Each is `Any` where it is left out."""

from __future__ import annotations

from typing import Any

from typing_extensions import TypeVar

# Without the bound, pyright would give `object` to the parameter of a lambda where nothing else names the type.
OutputT = TypeVar("OutputT", bound=Any, default=Any, covariant=True)
"""The type of `reply.output`."""
ValueT = TypeVar("ValueT", bound=Any, default=Any)
"""The same, where a call's arguments decide it."""
DepsT = TypeVar("DepsT", bound=Any, default=Any)
"""The type of a turn's dependencies."""
