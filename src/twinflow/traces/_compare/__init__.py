"""Whether two traces tell the same story, as far as both can tell it."""

from collections.abc import Iterable, Mapping

from twinflow.traces._compare._comparer import Comparer
from twinflow.traces._compare._pairing import pair_stories
from twinflow.traces._compare._stories import stories_of
from twinflow.traces._compare._verdict import Comparison, Difference, Unchecked
from twinflow.traces._facts._extract import extract_facts
from twinflow.traces._facts._generated_ids import common_ids
from twinflow.traces._facts._model import Facts
from twinflow.traces._spans._span import Span
from twinflow.traces._values._equality import Enums, Equality

__all__ = ["Comparer", "Comparison", "Difference", "Unchecked", "compare_facts", "compare_sessions", "diff"]


def diff(
    a: Iterable[Span],
    b: Iterable[Span],
    *,
    names: tuple[str, str] = ("A", "B"),
    rename: Mapping[str, str] | None = None,
    ignore: Iterable[str] = (),
    enums: Enums | None = None,
    fields: Iterable[str] = (),
    allow_unseen: Iterable[str] = (),
    allow_failure: Iterable[str] = (),
) -> Comparison:
    """Compare the paths, payloads and graphs in two sets of spans, as far as both hold them.

    Args:
        a: The spans of the original, of any runtime and profile.
        b: The spans of the port.
        names: What the report calls the two.
        rename: The id in `b` of each executor that has another in `a`.
        ignore: Fields to leave out, such as `"created_at"` or `"offer.id"`. Each is the end of a dotted path.
        enums: For a field or an enum's type, the names in C#'s order, or a mapping of names to numbers. Without this,
            a session in which one side has a number and the other a name is not checked, unless the inputs pair them.
        fields: Keys that are a class's fields. Where nothing shows whether an object is a class or a dictionary, and
            its keys are spelled in two ways, the session is not checked until one of them is named here.
        allow_unseen: Executors that may pass though a .NET trace does not hold what they yield.
        allow_failure: Executors that may fail where a real .NET run ends, since the C# is known to throw there.

    Raises:
        NoWorkflowSpansError: One of the two has no workflow span.
    """
    facts = extract_facts(a), extract_facts(b)
    equality = Equality(ignore, enums, fields)
    comparer = Comparer(names, equality, allow_unseen=allow_unseen, allow_failure=allow_failure)
    return compare_sessions(*facts, comparer, rename or {})


def compare_facts(
    a: Facts,
    b: Facts,
    *,
    names: tuple[str, str] = ("A", "B"),
    rename: Mapping[str, str] | None = None,
    ignore: Iterable[str] = (),
    enums: Enums | None = None,
    fields: Iterable[str] = (),
    allow_unseen: Iterable[str] = (),
    allow_failure: Iterable[str] = (),
) -> Comparison:
    """As `diff`, with the same arguments, for what `extract_facts` gave. One trace can then serve many comparisons."""
    equality = Equality(ignore, enums, fields)
    comparer = Comparer(names, equality, allow_unseen=allow_unseen, allow_failure=allow_failure)
    return compare_sessions(a, b, comparer, rename or {})


def compare_sessions(a: Facts, b: Facts, comparer: Comparer, rename: Mapping[str, str]) -> Comparison:
    comparer.survey(a, b)
    in_a, in_b = common_ids(a, b, rename)
    ours, theirs = stories_of(a, in_a, pooled=comparer.pooled), stories_of(b, in_b, pooled=comparer.pooled)
    for number, one, other in pair_stories(ours, theirs, comparer.equality, comparer.agree):
        session = number if max(len(ours), len(theirs)) > 1 else None
        if one and other:
            comparer.add(one, other, session)
        elif (lone := one or other) and comparer.equality.live == "both":
            words = ["there is a further session" if story else None for story in (one, other)]
            comparer.add_difference(lone, session, Difference("behaviour", "sessions", words[0], words[1]))
        elif lone:  # Its partner may have been sampled out, or never given that input.
            alone = f"{comparer.names[bool(one)]} has no session to compare it with"
            comparer.skip(lone, session, comparer.loss_in(lone) or alone)
    return comparer.result()
