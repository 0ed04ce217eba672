"""OpenTelemetry's modules for logs, under the names that the installed release has."""

from twinflow._telemetry.providers import logs_module

logs = logs_module("opentelemetry.{_}logs")
sdk_logs = logs_module("opentelemetry.sdk.{_}logs")
log_export = logs_module("opentelemetry.sdk.{_}logs.export")
