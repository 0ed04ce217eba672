"""Records agent scenarios on the installed upstream, through the code that builds them for twinflow.

python -m compat.agents.record_upstream SCENARIOS.jsonl > RECORDINGS.jsonl
"""

import argparse
import asyncio
import json
from unittest.mock import patch

import agent_framework
from agent_framework.observability import OBSERVABILITY_SETTINGS

from twinflow.testing import SpanCapture, read_scenarios
from twinflow.testing._teams import record_team
from twinflow.testing._teams.building import Team


async def record_upstream(scenario):
    capture = SpanCapture()
    # Upstream traces only into the global provider, which a process can set just once.
    with (
        patch("opentelemetry.trace.get_tracer_provider", return_value=capture.tracer_provider),
        patch.dict(vars(OBSERVABILITY_SETTINGS)),
    ):
        agent_framework.observability.enable_instrumentation()
        recording = await record_team(Team(scenario, "python", runtime="agent_framework"), capture)
    return {**recording, "version": agent_framework.__version__}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios")
    for scenario in read_scenarios(parser.parse_args().scenarios, "python"):
        print(json.dumps(asyncio.run(record_upstream(scenario))))


if __name__ == "__main__":
    main()
