"""Python source text. What comes from a trace gets into it only through `literal`, `field_name` and `Names`."""

import builtins
import keyword
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_WIDTH = 88
_PIECE = 79
_STANDARD = ("dataclasses", "datetime", "decimal", "json", "typing", "uuid")


def literal(text: str, indent: str = "") -> str:
    """A string literal in ASCII. A long one comes in pieces, for a place with that indent."""
    pieces = [""]
    for word in re.findall(r"[!-~]{1,70} ?|.", text, re.DOTALL):
        if pieces[-1] and len(_quoted(pieces[-1] + word)) > _PIECE:
            pieces.append("")
        pieces[-1] += word
    return f"\n{indent}".join(map(_quoted, pieces))


def _quoted(text: str) -> str:
    escaped = text.encode("unicode_escape").decode()
    return f"'{escaped}'" if '"' in text and "'" not in text else '"' + escaped.replace('"', '\\"') + '"'


def call(head: str, arguments: Iterable[str], tail: str = "", indent: str = "", brackets: str = "()") -> str:
    """On one line if that fits, and else with one argument on each, as formatters write it."""
    listed = list(arguments)
    line = f"{indent}{head}{brackets[0]}{', '.join(listed)}{brackets[1]}{tail}"
    if len(line) < _WIDTH and "\n" not in line:
        return line
    inner = "".join(f"{indent}    {argument},\n" for argument in listed)
    return f"{indent}{head}{brackets[0]}\n{inner}{indent}{brackets[1]}{tail}"


def words(name: str) -> list[str]:
    """Its runs of ASCII letters and digits, split where the case changes."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+", plain)[:6]


def can_be_field(name: str) -> bool:
    """Whether it is a name, in any script, that Python reads as it is written."""
    field = field_name(name)
    is_stable = unicodedata.is_normalized("NFKC", field) and field.isprintable()
    return len(name) <= 64 and name.isidentifier() and field.isidentifier() and is_stable


def field_name(name: str) -> str:
    """For a key that is an identifier already. Only case and underscores change, which comparisons ignore."""
    snake = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().lstrip("_")
    return f"{snake}_" if keyword.iskeyword(snake) or snake in ("l", "self") else snake


class Names:
    """Gives out identifiers, each once, and keeps track of what has to be imported."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *dir(builtins), *keyword.kwlist, "l", "I", "O"}
        self._imports: dict[str, set[str]] = defaultdict(set)

    def is_free(self, name: str) -> bool:
        return name not in self._taken

    def for_class(self, name: str) -> str:
        return self._unique("".join(word[0].upper() + word[1:] for word in words(name))[:40], "Item", "")

    def for_function(self, name: str) -> str:
        return self._unique("_".join(words(name)).lower()[:40], "step", "_")

    def _unique(self, name: str, fallback: str, joint: str) -> str:
        name = name if name[:1].isalpha() else joint.join(filter(None, [fallback, name]))
        chosen, number = name, 1
        while chosen in self._taken:
            chosen = f"{name}{joint}{(number := number + 1)}"
        self._taken.add(chosen)
        return chosen

    def use(self, module: str, name: str) -> str:
        self._imports[module].add(name)
        return name

    def imports(self) -> str:
        groups: dict[int, list[str]] = defaultdict(list)
        for module, names in sorted(self._imports.items()):
            ordered = sorted(names, key=lambda name: (not name.isupper(), name[0].islower(), name.lower()))
            line = f"from {module} import {', '.join(ordered)}"
            groups[module not in _STANDARD].append(
                line if len(line) <= _WIDTH else call(f"from {module} import ", [*ordered])
            )
        return "\n\n".join("\n".join(lines) for _, lines in sorted(groups.items()))
