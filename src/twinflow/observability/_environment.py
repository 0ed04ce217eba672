"""The environment variables that the SDK does not read for us."""

import os
from pathlib import Path


def read_text(name: str) -> str | None:
    """A variable's value, or None if it is empty. One that came from a file often ends with a line break."""
    return os.environ.get(name, "").strip() or None


def read_word(name: str) -> str:
    """One of a fixed set of values, whose case does not matter. It is empty if the variable is not set."""
    return os.environ.get(name, "").strip().lower()


def is_sdk_disabled() -> bool:
    return read_word("OTEL_SDK_DISABLED") == "true"


def read_number(name: str, *, lowest: int = 1, highest: int | None = None) -> int | None:
    text = read_text(name)
    if text is None:
        return None
    if not text.isdecimal() or int(text) < lowest or (highest is not None and int(text) > highest):
        allowed = f"of {lowest} or more" if highest is None else f"from {lowest} to {highest}"
        raise ValueError(f"{name} is {text!r}. Set it to a whole number {allowed}, or unset it.")
    return int(text)


def load_env_file(path: str | os.PathLike[str] | None, encoding: str | None) -> None:
    """Add a .env file's variables to the environment. Variables that are already set win."""
    if path is None:
        return
    from dotenv import load_dotenv

    try:
        # Opened here because load_dotenv ignores a missing file.
        with Path(path).open(encoding=encoding or "utf-8-sig") as stream:
            load_dotenv(stream=stream)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{os.fspath(path)} holds a character that this locale's environment cannot. Set PYTHONUTF8=1."
        ) from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{os.fspath(path)} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or pass env_file_encoding."
        ) from error
