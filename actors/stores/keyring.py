"""The keys that encrypt a store's data. They are kept in the store, locked by the user's key.

So changing the user's key rewrites one row, however large the store is.
"""

from __future__ import annotations

import hmac
import os
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from greenroom.protocol.errors import StoreError, UsageError

_VERSION = b"\x01"
_MIN_KEY_LENGTH = 16
_SALT_BYTES = 16
_NONCE_BYTES = 12


class Keyring(msgspec.Struct, array_like=True):
    data_keys: list[bytes]
    """The last one encrypts. Each change of the user's key adds one, which the old key never unlocked."""
    retired: list[bytes]
    """Fingerprints of the user's earlier keys, so that a process with yesterday's list does not change it back."""


def check_keys(key: object) -> list[bytes]:
    keys: list[Any] = list(key) if isinstance(key, list | tuple) else [key]
    if not keys or not all(isinstance(one, str | bytes) and len(one) >= _MIN_KEY_LENGTH for one in keys):
        raise UsageError(
            f"key is text or bytes, {_MIN_KEY_LENGTH} or more long, or a list of such with the current one first. "
            "Make one with secrets.token_urlsafe(32)"
        )
    return [one.encode(errors="surrogatepass") if isinstance(one, str) else one for one in keys]


def encrypt(cipher: AESGCM, plain: bytes, place: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, place)


def decrypt(cipher: AESGCM, sealed: bytes, place: bytes) -> bytes | None:
    """`None` unless this key encrypted exactly these bytes for this place."""
    try:
        return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place)
    except (InvalidTag, ValueError):
        return None


def unlock(row: bytes | None, keys: list[bytes]) -> tuple[Keyring, bytes]:
    """The keyring in a row, or a new one, and what the row should be from now on. It is slow on purpose."""
    header = _VERSION + os.urandom(_SALT_BYTES) if row is None else row[: 1 + _SALT_BYTES]
    if header[:1] > _VERSION:
        raise StoreError("the store is encrypted in a newer format. Upgrade greenroom")
    current = _stretch(keys[0], header)
    keyring = Keyring([], [])
    if row is not None:
        keyring, holder = _open(row, header, [current, *(_stretch(key, header) for key in keys[1:])])
        if holder == current or _fingerprint(current) in keyring.retired:
            return keyring, row
        keyring.retired.append(_fingerprint(holder))
    keyring.data_keys.append(AESGCM.generate_key(256))
    return keyring, header + encrypt(AESGCM(current), msgspec.msgpack.encode(keyring), header)


def _open(row: bytes, header: bytes, candidates: list[bytes]) -> tuple[Keyring, bytes]:
    for candidate in candidates:
        if packed := decrypt(AESGCM(candidate), row[len(header) :], header):
            return msgspec.msgpack.decode(packed, type=Keyring), candidate
    raise StoreError("the store is encrypted with another key")


def _stretch(key: bytes, salt: bytes) -> bytes:
    return Scrypt(salt, length=32, n=2**15, r=8, p=1).derive(key)


def _fingerprint(stretched: bytes) -> bytes:
    return hmac.digest(stretched, b"retired", "sha256")
