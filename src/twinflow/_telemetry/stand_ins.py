"""Tells an installed provider from the OpenTelemetry API's stand-in for one that is yet to come."""


def is_stand_in(provider: object) -> bool:
    # The API does not export the classes of its stand-ins for metrics and logs.
    cls = type(provider)
    return "Proxy" in cls.__name__ and cls.__module__.startswith("opentelemetry.")
