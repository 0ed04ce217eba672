"""Builds the manual as a site in build/site, and fails on a broken link. With `--serve`, shows it on localhost.

The manual is written to be read in a clone. So this first gathers in build/pages what the site needs: the README as its
home page, every file that is linked from there, directly or not, and a reference page for each public module.
"""

import argparse
import posixpath
import re
import shutil
import subprocess
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGES = ROOT / "build" / "pages"
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")
MODULE_ROW = re.compile(r"^\| `(twinflow[\w.]*)` \|", re.MULTILINE)
BINARY = (".pb", ".png")


def place_of(path):
    """Where a file of the repository is in the site. A folder or a source file gets a page that shows it."""
    if path == ROOT / "README.md":
        return "index.md"
    place = path.relative_to(ROOT).as_posix().removeprefix("docs/")
    return place if path.suffix in (".md", *BINARY) else f"{place}.md"


def write(place, content):
    (PAGES / place).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / place).write_bytes(content.encode() if isinstance(content, str) else content)


def gather(path, seen):
    """Writes the page of a file or folder, and those of all that it links to."""
    if path in seen:
        return
    seen.add(path)
    place, title = place_of(path), f"# {path.relative_to(ROOT).as_posix()}\n\n"

    def follow(link):
        target = ((path if path.is_dir() else path.parent) / link[1]).resolve()
        gather(target, seen)
        return "](" + posixpath.relpath(place_of(target), posixpath.dirname(place) or ".")

    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith(("_", ".")))
        write(place, title + LINK.sub(follow, "".join(f"- [{name}]({name})\n" for name in names)))
    elif path.suffix == ".md":
        write(place, LINK.sub(follow, path.read_text("utf-8")))
    elif path.suffix in BINARY:
        write(place, path.read_bytes())
    else:
        write(place, f"{title}````{path.suffix[1:] or 'text'}\n{path.read_text('utf-8')}````\n")


def public_names(module):
    """Those in `__all__`, and those that need an extra, which a module imports for type checkers alone."""
    lazy = {name for name, member in module.members.items() if member.is_alias and not member.runtime}
    return sorted({*module.exports, *lazy}, key=str.lower)


def write_reference():
    """Writes a page for each module in the table of reference.md, and links the table to them."""
    table = (PAGES / "reference.md").read_text("utf-8")
    write("reference.md", MODULE_ROW.sub(r"| [`\1`](api/\1.md) |", table))
    modules = griffe.load("twinflow", search_paths=[ROOT / "src"]).modules_collection
    for name in MODULE_ROW.findall(table):
        members = ", ".join(public_names(modules[name]))
        write(f"api/{name}.md", f"# {name}\n\n::: {name}\n    options:\n      members: [{members}]\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true")
    command = ["serve"] if parser.parse_args().serve else ["build", "--clean", "--strict"]
    shutil.rmtree(PAGES, ignore_errors=True)
    gather(ROOT / "README.md", set())
    write_reference()
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", *command], cwd=ROOT))
