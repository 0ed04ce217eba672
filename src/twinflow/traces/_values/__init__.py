"""The payloads in spans: decoding them, gathering those of a session, and whether two are the same."""
