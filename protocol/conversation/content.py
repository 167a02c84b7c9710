"""A message's content: text, or a list of text, image and document parts."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from greenroom.protocol.data import JsonObject, clean_text
from greenroom.protocol.errors import LimitExceeded, UsageError
from greenroom.protocol.limits import MB

Content = str | list[JsonObject]

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}
PDF = "application/pdf"
_MAX_FILE_MB = 256
"""An image is made before its agent, and so `Limits.message_mb`, is known. This is far above that default."""
_PDF_SIGNATURE = b"%PDF-"
_TEXT_TYPES = ("application/json", "application/xml", "application/yaml")
_TEXT_SUFFIXES = (".txt", ".md", ".csv", ".json", ".xml", ".html")


class Media:
    """What a message can hold besides text."""

    __slots__ = ("part",)
    part: JsonObject


class Image(Media):
    """An image for a message or a tool's result.

    Give it bytes, a `Path` to read, or an http(s) URL, which is passed to the provider and never fetched.
    """

    __slots__ = ()

    def __init__(self, source: bytes | Path | str, media_type: str | None = None) -> None:
        if media_type == PDF:  # Providers refuse one that is sent as an image.
            self.part = Document(source, PDF).part
            return
        if isinstance(source, str):
            self.part = _linked("image", source, media_type)
            return
        data = _read("image", source)
        media_type = media_type or next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
        if media_type is None:
            raise UsageError(
                "the image is not PNG, JPEG, GIF or WebP; give its type: Image(data, media_type). "
                "A PDF or a text file is a Document"
            )
        self.part = {"type": "image", "media_type": media_type, "data": base64.b64encode(data).decode()}


class Document(Media):
    """A PDF or a UTF-8 text file, for a message or a tool's result.

    Give it bytes, a `Path` to read, or an http(s) URL, which is passed to the provider and never fetched.
    """

    __slots__ = ()

    def __init__(self, source: bytes | Path | str, media_type: str | None = None) -> None:
        if media_type not in (None, PDF, *_TEXT_TYPES) and not str(media_type).startswith("text/"):
            raise UsageError(f"a document is a PDF or text; got the type {media_type!r:.80}")
        if isinstance(source, str):
            self.part = _linked("document", source, media_type)
            self.part.setdefault("media_type", "text/plain" if _names_text(source) else PDF)
            return
        data = _read("document", source)
        if not data:
            raise UsageError("the document is empty")
        if media_type == PDF or data.startswith(_PDF_SIGNATURE):
            self.part = {"type": "document", "media_type": PDF, "data": base64.b64encode(data).decode()}
        else:
            self.part = {"type": "document", "media_type": media_type or "text/plain", "text": _to_text(data)}
        if isinstance(source, Path):
            self.part["name"] = clean_text(source.name)


def to_content(value: object) -> Content:
    """Check and copy what was given as content: text, an image, a document, or a list of them."""
    if isinstance(value, str):
        return clean_text(value if type(value) is str else str.__str__(value))
    parts = [_to_part(item) for item in (value if isinstance(value, list | tuple) else [value])]
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def text_of(content: Content) -> str:
    """The content without its images and documents."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def size_of(content: Content) -> int:
    """The characters that the content takes, images and documents included."""
    if isinstance(content, str):
        return len(content)
    return sum(len(value) for part in content for value in part.values())


def _to_part(item: object) -> JsonObject:
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            return {"type": "text", "text": clean_text(text)}
        case Media():
            return dict(item.part)
        case bytes() | Path():
            data = _read("file", item)
            return (Document(item) if data.startswith(_PDF_SIGNATURE) else Image(data)).part
        case {"type": "document"} if isinstance(item, Mapping):
            return _to_document(item)
        case {"type": "image", "media_type": str(media_type), "data": str(encoded)}:
            decoded = _decode("an image", encoded)
            if media_type in ("", PDF):
                return Image(decoded, media_type or None).part
            return {"type": "image", "media_type": clean_text(media_type), "data": str.__str__(encoded)}
        case {"type": "image", "url": str(url)}:
            return Image(url, item.get("media_type") if isinstance(item, Mapping) else None).part
    raise UsageError(
        f"content must be text, an image, a document or a list of them; got {type(item).__name__} {item!r:.80}"
    )


def _to_document(given: Mapping[str, object]) -> JsonObject:
    source: bytes | str
    match given:
        case {"text": str(text)}:
            source = clean_text(text).encode()
        case {"data": str(encoded)}:
            source = _decode("a document", encoded)
        case {"url": str(url)}:
            source = url
        case _:
            raise UsageError("a document has its text, its data in base64, or a url")
    media_type, name = given.get("media_type"), given.get("name")
    part = Document(source, clean_text(media_type) if isinstance(media_type, str) else None).part
    return part | {"name": clean_text(name)} if isinstance(name, str) else part


def _read(kind: str, source: bytes | Path) -> bytes:
    if not isinstance(source, bytes | bytearray | Path):
        raise UsageError(f"the {kind} is bytes, a Path or a URL; got {type(source).__name__}")
    try:
        data = _read_file(source) if isinstance(source, Path) else source
    except OSError as error:
        raise UsageError(f"cannot read the {kind} {source!s}: {error.strerror}") from error
    if data is None:
        raise LimitExceeded(
            f"the {kind} {source!s} is over {_MAX_FILE_MB} MB, which is the most that is read from a file"
        )
    return data


def _read_file(path: Path) -> bytes | None:
    """`None` if it is too large. A pipe or a device has no size to look at, so the reading is bounded too."""
    most = _MAX_FILE_MB * MB
    if (size := path.stat().st_size) > most:
        return None
    with path.open("rb") as file:
        data = file.read(size or most + 1)
    return data if len(data) <= most else None


def _decode(kind: str, encoded: str) -> bytes:
    try:
        return msgspec.convert(str.__str__(encoded), bytes)  # Four times as quick as `base64`.
    except ValueError:
        raise UsageError(f"{kind}'s data must be base64, padded, with no line breaks") from None


def _to_text(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    raise UsageError("the document is neither a PDF nor text in UTF-8")


def _names_text(url: str) -> bool:
    return url.partition("#")[0].partition("?")[0].lower().endswith(_TEXT_SUFFIXES)


def _linked(kind: str, url: str, media_type: object) -> JsonObject:
    if not url.startswith(("https://", "http://")):
        raise UsageError(f"the {kind} given as text must be an http(s) URL; for a file, pass a Path. Got {url!r:.80}")
    part = {"type": kind, "url": clean_text(url)}
    return part | {"media_type": clean_text(media_type)} if isinstance(media_type, str) else part
