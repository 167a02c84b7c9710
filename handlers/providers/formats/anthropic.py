"""Anthropic's Messages."""

from __future__ import annotations

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.formats.anthropic_reader import AnthropicReader
from greenroom.handlers.providers.formats.parts import BUDGETS, OPENING, in_order, is_newest, present, shown, taken
from greenroom.handlers.providers.formats.schemas import narrowed
from greenroom.handlers.providers.provider import Provider, Reader, follows_results
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import PDF, Content
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

_VERSION = "2023-06-01"
_CACHED = {"type": "ephemeral"}
_MOST_UNSTREAMED_TOKENS = 21_333  # Anthropic's SDK refuses to wait for more without a stream.
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class Anthropic(Provider):
    base_url = "https://api.anthropic.com"
    base_url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    may_end_silently = True
    takes_hosted_tools = True
    server = "anthropic"

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        profile, level = self.profile, self.level
        usual = 16_384 if settings.thinking in (None, "off") else 32_000
        most = self.max_tokens or min(usual, profile.max_tokens or usual)
        self.needs_stream = most > _MOST_UNSTREAMED_TOKENS
        self._fixed = present(model=model, max_tokens=most, temperature=self.temperature)
        self._has_budget = False
        if settings.cache:
            self._fixed["cache_control"] = _CACHED
        if level == "off":
            self._fixed["thinking"] = {"type": profile.thinking_off}
        elif level and profile.family == "claude" and not profile.thinking_budget:
            self._fixed["thinking"] = {"type": "adaptive", "display": "summarized"}
            self._fixed["output_config"] = {"effort": level}
        elif level:
            if most <= BUDGETS["minimal"]:
                raise UsageError(f"{model} needs max_tokens above {BUDGETS['minimal']} to think; got {most}")
            budget = max(BUDGETS["minimal"], min(BUDGETS[level], most * 3 // 4))
            self._fixed["thinking"] = {"type": "enabled", "budget_tokens": budget}
            self._has_budget = True

    def path(self, stream: bool) -> str:
        return "/v1/messages"

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        as_key = key and variable != "ANTHROPIC_AUTH_TOKEN"
        return {"anthropic-version": _VERSION} | ({"x-api-key": key} if key and as_key else super().headers(key, None))

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        body = {**self._fixed, "messages": self._messages(prompt)}
        if system := prompt["system"]:
            # A breakpoint of its own lets conversations share the cached tools and system prompt.
            cached = [{"type": "text", "text": system, "cache_control": _CACHED}]
            body["system"] = cached if self.settings.cache else system
        if tools := prompt["tools"]:
            body["tools"] = [_tool(tool) for tool in tools]
            if choice := self._choice(prompt):
                body["tool_choice"] = choice
        if hosted := prompt.get("hosted_tools"):
            body["tools"] = body.get("tools", []) + hosted
        if self._has_budget and not self._can_think(prompt, body.get("tool_choice")):
            del body["thinking"]
        has_mode = self.has_output_mode(prompt) and not hosted  # It cannot go with a search's citations.
        if has_mode and (schema := narrowed(prompt["output"], "anthropic", self.profile.schema_limits)):
            output = {"format": {"type": "json_schema", "schema": schema}}
            body["output_config"] = body.get("output_config", {}) | output
        if stream:
            body["stream"] = True
        return body

    def reader(self, draft: Draft) -> Reader:
        return AnthropicReader(self, draft, self._reply)

    def web_search(self, options: JsonObject) -> JsonObject:
        given = taken(options, "allowed_domains", "blocked_domains", "max_uses", location="user_location")
        return {"type": "web_search_20250305", "name": "web_search", **given}

    def _choice(self, prompt: JsonObject) -> JsonObject | None:
        name = self.tool_choice(prompt)
        one_at_a_time = self.settings.parallel_tool_calls is False and name != "none"
        if not name and not one_at_a_time:
            return None
        name = name or "auto"
        choice: JsonObject = {"type": _CHOICES[name]} if name in _CHOICES else {"type": "tool", "name": name}
        return choice | {"disable_parallel_tool_use": True} if one_at_a_time else choice

    def _can_think(self, prompt: JsonObject, choice: JsonObject | None) -> bool:
        """A budget is refused beside a forced call, and in a run of tool calls that began without signed thinking."""
        if choice and choice["type"] in ("any", "tool"):
            return False
        if not follows_results(prompt):
            return True
        first = None
        for message in reversed(prompt["messages"]):
            if message["role"] == "user":
                break
            first = message
        layout = (first and self.unseal(first)) or ()
        return any(slot["opaque"]["type"].endswith("thinking") for slot in layout if "opaque" in slot)

    def _messages(self, prompt: JsonObject) -> list[JsonObject]:
        """Roles alternate, so results and whatever the user said next share a message."""
        sent: list[JsonObject] = []
        last_role = None
        cites = "output" not in prompt  # Citations would break up the JSON, so the two together are refused.
        for message in prompt["messages"]:
            role, content = message["role"], message["content"]
            if role == "system":  # Middleware can put one among the messages, where Anthropic takes none.
                role = "user"
            elif role != last_role and len(message) == 2 and type(content) is str and content and not content.isspace():
                sent.append(message)
                last_role = role
                continue
            if role == "tool":
                role, blocks = "user", [_result(message, cites)]
            else:
                is_new = is_newest(message, prompt)
                blocks = self._reply(message) if role == "assistant" else _blocks(content, cites, is_new)
            if not blocks:
                continue
            if role != last_role:
                sent.append({"role": role, "content": blocks})
            elif isinstance(earlier := sent[-1]["content"], str):
                sent[-1] = {"role": role, "content": _blocks(earlier) + blocks}
            else:
                earlier += blocks
            last_role = role
        if sent and sent[0]["role"] != "user":
            sent.insert(0, {"role": "user", "content": OPENING})
        return sent

    def _reply(self, message: JsonObject) -> list[JsonObject]:
        blocks = []
        for kind, value, fields in in_order(message, self.unseal(message)):
            if kind == "call":
                blocks.append(
                    {"type": "tool_use", "id": value["id"], "name": value["name"], "input": value["arguments"]}
                )
            else:
                blocks += [value] if kind == "opaque" else [block | fields for block in _blocks(value["text"])]
        return blocks


def _tool(tool: JsonObject) -> JsonObject:
    return present(name=tool["name"], description=tool["description"] or None, input_schema=tool["parameters"])


def _result(message: JsonObject, cites: bool) -> JsonObject:
    content = message["content"]
    result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
    result["content"] = content if isinstance(content, str) else _blocks(content, cites)
    if message.get("is_error"):
        result.update(is_error=True, content=result["content"] or "The tool failed.")  # An empty error is refused.
    return result


def _blocks(content: Content, cites: bool = False, is_new: bool = False) -> list[JsonObject]:
    """Blank text is refused, so it is left out."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else shown(content, _obstacle, is_new)
    return [
        part if part["type"] == "text" else _media(part, cites)
        for part in parts
        if "text" not in part or part["text"].strip()
    ]


def _obstacle(part: JsonObject) -> str | None:
    if part["type"] == "document" and "url" in part and part["media_type"] != PDF:
        return "Anthropic fetches a document by its URL only if it is a PDF; give the document's bytes or its Path"
    return None


def _media(part: JsonObject, cites: bool) -> JsonObject:
    if "url" in part:
        source = {"type": "url", "url": part["url"]}
    elif "text" in part:
        source = {"type": "text", "media_type": "text/plain", "data": part["text"]}
    else:
        source = {"type": "base64", "media_type": part["media_type"], "data": part["data"]}
    citations = {"enabled": True} if cites and part["type"] == "document" else None
    return present(type=part["type"], source=source, title=part.get("name"), citations=citations)
