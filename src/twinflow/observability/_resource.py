"""The parts of a provider, for applications that build their own."""

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from twinflow.observability._environment import load_env_file, read_text

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.view import View
    from opentelemetry.sdk.resources import Resource


def create_resource(
    service_name: str | None = None,
    service_version: str | None = None,
    env_file_path: str | os.PathLike[str] | None = None,
    env_file_encoding: str | None = None,
    attributes: Mapping[str, Any] | None = None,
    **more_attributes: Any,
) -> "Resource":
    """Make the resource that describes this process, for a provider of your own.

    Arguments win over `OTEL_SERVICE_NAME`, `OTEL_SERVICE_VERSION` and `OTEL_RESOURCE_ATTRIBUTES`.

    Args:
        service_name: Its `service.name`. The default is `twinflow`.
        service_version: Its `service.version`.
        env_file_path: A `.env` file to load first. Variables that are already set win.
        env_file_encoding: That file's encoding. The default is UTF-8.
        attributes: More attributes.
        **more_attributes: More attributes, as keywords.
    """
    from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource

    load_env_file(env_file_path, env_file_encoding)
    given = {**(attributes or {}), **more_attributes}
    if service_name:
        given[SERVICE_NAME] = service_name
    if version := service_version or given.get(SERVICE_VERSION) or read_text("OTEL_SERVICE_VERSION"):
        given[SERVICE_VERSION] = version
    resource = Resource.create(given)
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: "twinflow"}))
    return resource


def create_metric_views() -> "list[View]":
    """Make views that keep the metrics of workflows and agents, and drop all others."""
    return list(default_views())


@functools.cache
def default_views() -> "tuple[View, ...]":
    """Always the same objects, because a view cannot be asked what it does, and these leave our metrics as they are."""
    from opentelemetry.sdk.metrics.view import DropAggregation, View

    kept = [View(instrument_name=prefix + "*") for prefix in ("twinflow", "gen_ai", "agent_framework")]
    return (*kept, View(instrument_name="*", aggregation=DropAggregation()))
