"""Stores as an operator names them: by a path or a DSN."""

from tests.checkpoints.stores import postgres_dsn, schema_for


def place_of_store(kind, folder):
    """Nothing is there yet."""
    if kind != "postgres":
        return str(folder / {"sqlite": "sessions.db", "file": "sessions"}[kind])
    import psycopg

    dsn, schema = postgres_dsn(), schema_for(folder)
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    return f"{dsn}{'&' if '?' in dsn else '?'}options=-csearch_path%3D{schema}"
