"""Agents over HTTP, as an ASGI application. See `docs/serving.md`."""

from greenroom.protocol.extras import needs_extra

with needs_extra("serve"):
    from greenroom.server.access import Access, Grant, bearer
    from greenroom.server.app import create_app

__all__ = ["Access", "Grant", "bearer", "create_app"]
