"""Records scenarios on the installed agent-framework-core, through the code that builds them for twinflow.

python -m compat.record_upstream SCENARIOS.jsonl > RECORDINGS.jsonl
"""

import argparse
import asyncio
import json
from unittest.mock import patch

import agent_framework
from agent_framework.observability import OBSERVABILITY_SETTINGS

from twinflow.testing import Journal, SpanCapture, read_scenarios
from twinflow.testing._build_python import PythonScript, build_python
from twinflow.testing._recording import record_built


async def record_upstream(scenario):
    capture = SpanCapture()
    script = PythonScript(Journal(), capture.tracer_provider)
    sensitive = bool((scenario.get("options") or {}).get("EnableSensitiveData"))

    def build():
        return build_python(agent_framework, scenario["workflow"], script, lambda builder: None)

    # Upstream traces only into the global provider, which a process can set just once.
    with (
        patch("opentelemetry.trace.get_tracer_provider", return_value=capture.tracer_provider),
        patch.dict(vars(OBSERVABILITY_SETTINGS)),
    ):
        agent_framework.observability.enable_instrumentation(enable_sensitive_data=sensitive)
        recording = await record_built(scenario, "python", build, capture)
    return {**recording, "version": agent_framework.__version__}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios")
    for scenario in read_scenarios(parser.parse_args().scenarios, "python"):
        print(json.dumps(asyncio.run(record_upstream(scenario))))


if __name__ == "__main__":
    main()
