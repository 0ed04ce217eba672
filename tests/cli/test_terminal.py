import io
import sys

from twinflow.cli._terminal import echo, safe


def test_what_a_terminal_would_act_on_is_escaped():
    assert safe("a\x1b[2J\x9b\r\n\u202eb\ud800 é") == r"a\x1b[2J\x9b\r\n\u202eb\ud800 é"


def test_a_console_that_lacks_a_character(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\n")
    monkeypatch.setattr(sys, "stdout", console)
    echo("é \u2192")
    assert console.buffer.getvalue() == b"\xe9 \\u2192\n"
