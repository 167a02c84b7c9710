"""The inspector's files. They hold no data, so they need no token; the page asks the API for everything."""

from __future__ import annotations

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FOLDER = Path(__file__).parent
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    # Trusted Types makes the browser itself refuse any text that is set as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _route(url: str, file: Path) -> Route:
    content = file.read_bytes()

    async def serve(_request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])

    return Route(url, serve, include_in_schema=False)


routes = [
    _route("/", _FOLDER / "index.html"),
    *(
        _route(f"/inspector/{file.relative_to(_FOLDER).as_posix()}", file)
        for file in sorted(_FOLDER.rglob("*"))
        if file.suffix in (".css", ".js")
    ),
]
"""The page at `/`, and one route for each of its files, so that no request names a path on the disk."""
