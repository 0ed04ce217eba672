"""Gets the attributes that Azure's Python exporter drops into Application Insights, under their own names.

The exporter drops them by name. So the emitter adds a copy of each under another name, and a hook on the exporter's
HTTP pipeline gives the copy its name back on the way out.
"""

import json
from typing import Any

from twinflow._telemetry.settings import GLOBAL

_PREFIX = "twinflow.azure."


def azure_monitor_options() -> dict[str, Any]:
    """Keyword arguments for `configure_azure_monitor()` or `AzureMonitorTraceExporter()`.

    With them, the `message.*`, `error.type` and `session.id` of workflow spans arrive in `customDimensions`, as they
    do from .NET. From this call on, every workflow span in the process carries a copy of those under `twinflow.azure.`.
    """
    GLOBAL.copy_attributes = _copies
    return {"raw_request_hook": _restore_names}


def _copies(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        _PREFIX + key: value
        for key, value in attributes.items()
        if key.startswith("message.") or key in ("error.type", "session.id")
    }


def _restore_names(pipeline_request: Any) -> None:
    request = pipeline_request.http_request
    if not isinstance(request.data, str) or _PREFIX not in request.data:
        return
    envelopes = json.loads(request.data)
    for envelope in envelopes:
        properties = envelope.get("data", {}).get("baseData", {}).get("properties") or {}
        for key in [key for key in properties if key.startswith(_PREFIX)]:
            properties[key.removeprefix(_PREFIX)] = properties.pop(key)
    request.set_json_body(envelopes)
