"""Telling, by its name, whether a file usually holds secrets."""

from __future__ import annotations

import os
import re
from pathlib import Path

from greenroom.handlers.features.workspace.files import File
from greenroom.protocol.errors import ToolError

_SECRET = re.compile(
    r"""(?:^|/)(?:
        \.env(?:rc)?(?:[._~-][^/]*)?
        | [^/]*\.(?:env|pem|key|p12|pfx|ppk)
        | id_(?:rsa|dsa|ecdsa|ed25519)[^/]*
        | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.git-credentials | \.aws/credentials
    )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_PUBLIC = re.compile(r"[._-](?:example|sample|template|dist|pub)(?:\.env)?\Z", re.IGNORECASE)


def is_secret(name: str) -> bool:
    """`name` is a path with forward slashes."""
    return _SECRET.search(name) is not None and _PUBLIC.search(name) is None


def leads_to_secret(root: Path, given: str) -> bool:
    """Either a link's own name or its target's may be the telling one."""
    try:
        target = File.inside(root, given).path
    except ToolError:  # The tool itself refuses such a path.
        return False
    return not os.path.isdir(target) and any(is_secret(each.as_posix()) for each in (root / given, target))
