"""Verify workflows and their traces. The Hypothesis strategies are in `twinflow.testing.strategies`."""

from typing import TYPE_CHECKING, Any

from twinflow._lazy import lazy_export

if TYPE_CHECKING:
    from twinflow.testing._build import build_workflow
    from twinflow.testing._capture import SpanCapture, capture_spans
    from twinflow.testing._checks import assert_alike, assert_alike_async, assert_same_facts, assert_same_facts_async
    from twinflow.testing._files import read_scenarios
    from twinflow.testing._format import ScenarioError, validate_scenario
    from twinflow.testing._host import ordered_turns, shuffled_turns
    from twinflow.testing._play import Played, play
    from twinflow.testing._recorded_order import read_orders, recorded_order
    from twinflow.testing._recording import record, without_disable_options
    from twinflow.testing._replay import Replay, Unreached, replay, replay_async
    from twinflow.testing._script import Journal, Order, Visit
    from twinflow.testing._scripted import ModelCall as ModelCall
    from twinflow.testing._scripted import ScriptedChatClient as ScriptedChatClient
    from twinflow.testing._scripted import scripted_agent as scripted_agent
    from twinflow.testing._scripted import scripted_manager as scripted_manager
    from twinflow.testing._search import ParityError, Verdict
    from twinflow.testing._store_suite import SessionStorageTests
    from twinflow.testing._temporal import play_on_temporal as play_on_temporal  # Not in `__all__`: it needs an extra.
    from twinflow.testing._typing import MisfitError, as_type

__all__ = [
    "Journal",
    "MisfitError",
    "Order",
    "ParityError",
    "Played",
    "Replay",
    "ScenarioError",
    "SessionStorageTests",
    "SpanCapture",
    "Unreached",
    "Verdict",
    "Visit",
    "as_type",
    "assert_alike",
    "assert_alike_async",
    "assert_same_facts",
    "assert_same_facts_async",
    "build_workflow",
    "capture_spans",
    "ordered_turns",
    "play",
    "read_orders",
    "read_scenarios",
    "record",
    "recorded_order",
    "replay",
    "replay_async",
    "shuffled_turns",
    "validate_scenario",
    "without_disable_options",
]

# pytest imports this package for its plugin, in every run, so a module is loaded only when it is used.
# The scripted agents need an extra, so they are not in `__all__`.
_MODULES = {
    "Journal": "_script",
    "ModelCall": "_scripted",
    "Order": "_script",
    "MisfitError": "_typing",
    "ParityError": "_search",
    "Played": "_play",
    "Replay": "_replay",
    "ScenarioError": "_format",
    "ScriptedChatClient": "_scripted",
    "SessionStorageTests": "_store_suite",
    "SpanCapture": "_capture",
    "Unreached": "_replay",
    "Verdict": "_search",
    "Visit": "_script",
    "as_type": "_typing",
    "assert_alike": "_checks",
    "assert_alike_async": "_checks",
    "assert_same_facts": "_checks",
    "assert_same_facts_async": "_checks",
    "build_workflow": "_build",
    "capture_spans": "_capture",
    "ordered_turns": "_host",
    "play": "_play",
    "play_on_temporal": "_temporal",
    "read_orders": "_recorded_order",
    "read_scenarios": "_files",
    "record": "_recording",
    "recorded_order": "_recorded_order",
    "replay": "_replay",
    "replay_async": "_replay",
    "scripted_agent": "_scripted",
    "scripted_manager": "_scripted",
    "shuffled_turns": "_host",
    "validate_scenario": "_format",
    "without_disable_options": "_recording",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        return lazy_export(__name__, _MODULES, name)
