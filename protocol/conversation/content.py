"""A message's content: text, or a list of text and image parts."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path

import msgspec

from greenroom.protocol.data import JsonObject, clean_text
from greenroom.protocol.errors import UsageError

Content = str | list[JsonObject]

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


class Image:
    """An image for a message or a tool's result.

    Give it bytes, a `Path` to read, or an http(s) URL, which is passed to the provider and never fetched.
    """

    __slots__ = ("part",)

    def __init__(self, source: bytes | Path | str, media_type: str | None = None) -> None:
        self.part: JsonObject
        if isinstance(source, str):
            self.part = _linked_image(source, media_type)
            return
        try:
            data = source.read_bytes() if isinstance(source, Path) else source
        except OSError as error:
            raise UsageError(f"cannot read the image {source!s}: {error.strerror}") from error
        media_type = media_type or next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
        if media_type is None:
            raise UsageError("the image is not PNG, JPEG, GIF or WebP; give its type: Image(data, media_type)")
        self.part = {"type": "image", "media_type": media_type, "data": base64.b64encode(data).decode()}


def to_content(value: object) -> Content:
    """Check and copy what was given as content: text, an image, or a list of them."""
    if isinstance(value, str):
        return clean_text(value if type(value) is str else str.__str__(value))
    parts = [_to_part(item) for item in (value if isinstance(value, list | tuple) else [value])]
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def text_of(content: Content) -> str:
    """The content without its images."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def size_of(content: Content) -> int:
    """The characters that the content takes, images included."""
    if isinstance(content, str):
        return len(content)
    return sum(len(value) for part in content for value in part.values())


def _to_part(item: object) -> JsonObject:
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            return {"type": "text", "text": clean_text(text)}
        case Image():
            return dict(item.part)
        case bytes() | Path():
            return Image(item).part
        case {"type": "image", "media_type": str(media_type), "data": str(data)}:
            data = str.__str__(data)
            try:
                decoded = msgspec.convert(data, bytes)  # Four times as quick as `base64`.
            except ValueError:
                raise UsageError("an image's data must be base64, padded, with no line breaks") from None
            if not media_type:
                return Image(decoded).part
            return {"type": "image", "media_type": clean_text(media_type), "data": data}
        case {"type": "image", "url": str(url)}:
            return _linked_image(url, item.get("media_type") if isinstance(item, Mapping) else None)
    raise UsageError(f"content must be text, an image or a list of them; got {type(item).__name__} {item!r:.80}")


def _linked_image(url: str, media_type: object) -> JsonObject:
    if not url.startswith(("https://", "http://")):
        raise UsageError(f"an image given as text must be an http(s) URL; for a file, pass a Path. Got {url!r:.80}")
    part = {"type": "image", "url": clean_text(url)}
    return part | {"media_type": clean_text(media_type)} if isinstance(media_type, str) else part
