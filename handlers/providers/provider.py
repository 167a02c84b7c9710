"""What a provider has to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from greenroom.handlers.models.draft import Draft
from greenroom.protocol.data import JsonObject


class Reader(ABC):
    """Puts one response in a draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.complete = False
        """The provider has said that the reply is whole."""

    @abstractmethod
    def read_event(self, data: bytes) -> None:
        """One event of a streamed response."""

    @abstractmethod
    def read_body(self, body: bytes) -> None:
        """The whole of a plain response."""


class Provider(ABC):
    """One wire format, for one model."""

    base_url: ClassVar[str]
    base_url_variable: ClassVar[str]
    key_variable: ClassVar[str]

    def __init__(self, model: str, settings: JsonObject) -> None:
        self.model = model
        self.settings = settings

    @abstractmethod
    def path(self, stream: bool) -> str: ...

    @abstractmethod
    def headers(self, key: str | None) -> dict[str, str]: ...

    @abstractmethod
    def body(self, prompt: JsonObject, stream: bool) -> JsonObject: ...

    @abstractmethod
    def reader(self, draft: Draft) -> Reader: ...
