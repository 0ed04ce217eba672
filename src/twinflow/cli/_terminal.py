"""The one way to the terminal: users' text stays text, and a console that lacks a character shows its escape."""

import re
import sys
import traceback

import click

# Control characters, line and paragraph separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A password in a URL may hold any character, escaped or not, so all is hidden up to the last @.
_PASSWORD = re.compile(r"(://[^:/\s]*:).*(?=@)|(password\s*=\s*)(?:'(?:\\.|[^'\\])*'|(?:\\.|\S)+)", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """For an error's text, which may quote a URL or a connection string."""
    return _PASSWORD.sub(r"\1\2***", text)


def safe(text: object) -> str:
    """The text on one line, with all that a terminal would act on written as an escape, such as `\\x1b`."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def echo(line: object = "", *, err: bool = False, fg: str | None = None, bold: bool = False) -> None:
    """Print one line. A line break in it is escaped too, so that users' text cannot forge a line of ours."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = safe(line).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(text, fg=fg, bold=bold) if fg or bold else text, err=err)


def echo_traceback(error: BaseException) -> None:
    for line in "".join(traceback.format_exception(error)).splitlines():
        echo(without_passwords(line), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
