"""What a server sends, as a model takes it."""

from __future__ import annotations

import base64
from collections.abc import Iterable

from mcp import types

from greenroom.protocol.conversation.content import PDF, Document, Image, Media
from greenroom.protocol.errors import UsageError

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Block = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def to_parts(blocks: Iterable[Block]) -> list[str | Media]:
    """What no model could take is named and left out."""
    return [_to_part(block) for block in blocks]


def _to_part(block: Block) -> str | Media:
    match block:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return text
        case types.EmbeddedResource():
            return _to_part(block.resource)
        case types.ResourceLink():
            return f"[Resource {block.name}: {block.uri}]"
        case types.BlobResourceContents():
            return _decoded(block.blob, block.mime_type or "") or f"[Binary resource, not shown: {block.uri}]"
    return _decoded(block.data, block.mime_type) or f"[Content of type {block.mime_type}, not shown]"


def _decoded(data: str, media_type: str) -> str | Media | None:
    try:
        if media_type in _IMAGE_TYPES:
            return Image(base64.b64decode(data), media_type)
        if media_type == PDF:
            return Document(base64.b64decode(data), PDF)
        return base64.b64decode(data).decode() if media_type.startswith("text/") else None
    except (ValueError, UsageError):
        return f"[Content of type {media_type} that cannot be decoded]"
