"""The kernel cache on disk.

An entry is named by a digest of its source and of everything else that shaped it. It holds a second
digest, over that name and the code, and then the code. Whatever cannot be read, checked or written
costs a compile and nothing more.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    chosen = os.environ.get("GRIDWARP_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("gridwarp"))


def cached_binary(source: str, identity: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """The code for `source`, where `identity` names the options, device and compiler."""
    name = hashlib.sha256("\0".join((*identity, source)).encode()).hexdigest()
    path = cache_folder() / f"{name}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        code = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] == _seal(name, code):
            return code
    code = build()
    with suppress(OSError):
        _write_atomically(path, _seal(name, code) + code)
    return code


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
