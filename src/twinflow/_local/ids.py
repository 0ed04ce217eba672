"""Random ids, in upstream's two spellings. They skip the `uuid` class, which costs more than a superstep."""

import os


def new_hex_id() -> str:
    return os.urandom(16).hex()


def new_uuid() -> str:
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
