"""What a provider has to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeAlias

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.framing import Framing, ServerSentEvents
from greenroom.handlers.providers.profiles import profile_of
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError


class Reader(ABC):
    """Puts one reply in a draft.

    A draft has `add_text(text)`, `add_thinking(text)`, `cite(url, title)`, `calls`, `usage`, `stop` and `native`.
    """

    def __init__(self, provider: Provider, draft: Draft) -> None:
        self.provider = provider
        self.draft = draft
        self.complete = False
        """The provider has said that the reply is whole."""
        self.ended = False
        """The provider has said that no event will follow."""
        self.paused = False
        """The provider has said that the reply goes on in another request."""
        self.refusal = ""
        """The words of a refusal, if they come apart from the text."""
        self.held = 0
        """Characters kept for `finish`, which count towards the limit on a reply's size."""

    @abstractmethod
    def read_event(self, data: bytes) -> bool:
        """Read one event of a streamed response. False if it was only a keep-alive."""

    def read_body(self, body: bytes) -> None:
        """Read the whole of a plain response."""
        self.read_event(body)

    def continuation(self, body: JsonObject) -> JsonObject:
        """The request that goes on with a `paused` reply, made from the first. This reader reads its response too."""
        raise NotImplementedError

    def finish(self) -> None:  # noqa: B027
        """Put in the draft whatever had to wait for the end of the reply."""


_Reader = Reader  # Inside `Provider`, the name is its attribute.


class Provider(ABC):
    """One wire format, for one model. Subclass it, and give the class to `register_provider`."""

    Reader: TypeAlias = _Reader

    base_url: ClassVar[str]
    base_url_variable: ClassVar[str | None] = None
    key_variables: ClassVar[tuple[str, ...]] = ()
    """Where to look for a key, in order."""
    needs_key: ClassVar[bool] = True
    """Whether the server at `base_url` refuses a request without one."""
    framing: ClassVar[type[Framing]] = ServerSentEvents
    may_end_silently: ClassVar[bool] = False
    """Whether an empty reply to a tool's result is the model's way to end its turn."""
    takes_hosted_tools: ClassVar[bool] = False
    """Whether `body` sends the prompt's `hosted_tools`."""
    server: ClassVar[str] = ""
    """The vendor's name among the profiles, if it has rules of its own."""
    format_name: ClassVar[str | None] = None
    """The name that `native` fields are stored under, if it is not the class's."""

    needs_stream = False

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        self.model = model
        self.settings = settings
        self.host = host
        self._origin = f"{self.format_name or type(self).__name__}@{host}"
        self.profile = profile = profile_of(model, self.server)
        self.level = profile.nearest(settings.thinking)
        thinks = profile.thinks_by_default if self.level is None else self.level != "off"
        allowed = ("always",) if thinks else ("always", "without_thinking")
        self.temperature = settings.temperature if profile.temperature in allowed else None
        self.can_force_calls = profile.forced_calls in allowed
        most = settings.max_tokens
        self.max_tokens = min(most, profile.max_tokens or most) if most else None

    @classmethod
    def expand_url(cls, base_url: str) -> str:
        """The base URL in full, from any short form that the vendor allows."""
        return base_url

    @abstractmethod
    def path(self, stream: bool) -> str:
        """What follows the base URL."""

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        """The headers of every request. `variable` is where the key was found, unless it was an argument."""
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        """The request. It may share parts of the prompt, but must not change them."""

    @abstractmethod
    def reader(self, draft: Draft) -> Reader:
        """A reader for one response."""

    def web_search(self, options: JsonObject) -> JsonObject:
        """The provider's own tool for a `WebSearch`. It takes out of `options` those that it honours."""
        raise ModelError(f"{self.model} has no WebSearch in the format that it is called in")

    def takes_root(self, schema: JsonObject) -> bool:
        """Whether its output mode takes this schema as the root. A union is safe only inside an object."""
        return "type" in schema or self.profile.output_mode == "never"

    def has_output_mode(self, prompt: JsonObject) -> bool:
        """Whether the provider is to hold the reply to the prompt's `output`."""
        mode = self.profile.output_mode
        if "output" not in prompt or mode == "never":
            return False
        return mode == "always" or not (prompt["tools"] or "hosted_tools" in prompt)

    def seal(self, fields: Any) -> JsonObject | None:
        """The `native` value for a message or a call, which only this format at this host will get back."""
        return {self._origin: fields} if fields else None

    def unseal(self, holder: JsonObject) -> Any:
        """What this provider sealed in a message or a call, or `None`."""
        return holder["native"].get(self._origin) if "native" in holder else None

    def tool_choice(self, prompt: JsonObject) -> str | None:
        """The choice for this request. A call is not forced again after its result, or no turn could end."""
        choice: str | None = prompt.get("tool_choice")
        return None if choice != "none" and follows_results(prompt) else choice


def follows_results(prompt: JsonObject) -> bool:
    return bool(prompt["messages"]) and prompt["messages"][-1]["role"] == "tool"
