"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: str | os.PathLike[str], chunks: Iterable[bytes]) -> None:
    """Write beside `path` and then move into place, so that a failure leaves what was there."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
        target.write_bytes(b"".join(chunks))
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(chunks)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
