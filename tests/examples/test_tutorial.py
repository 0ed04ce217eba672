"""Follows the tutorial as a reader does: saves each file, runs each command, and compares what it prints."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
PROGRAMS = {"python": [sys.executable], "twinflow": [sys.executable, "-m", "twinflow"]}


def without_times(text):
    return re.sub(r"[\d.]+ (us|ms|s)\b", "TIME", text)


def run(command, folder):
    program, *arguments = shlex.split(command)
    # Unbuffered and in one pipe, the two streams mix as they do on a terminal.
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    command = [*PROGRAMS[program], *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=PIPE, stderr=STDOUT, encoding="utf-8")
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.load
def test_each_command_prints_what_the_page_shows(tmp_path):
    blocks = re.findall(r"^```(\w+)(?: title=\"(.*?)\")?\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for language, title, text in blocks:
        if language == "python":
            name, _, continued = title.partition(", ")
            with (tmp_path / name).open("a" if continued else "w", encoding="utf-8") as file:
                file.write(text)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                printed = run(command, tmp_path)
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(without_times(shown), without_times(printed), flags), (
                    printed
                )
    assert "writer" in (tmp_path / "trace.html").read_text("utf-8")
