"""`twinflow view --listen`: receives OTLP, and serves the page over what has come. Only `_server` needs the extra."""
