"""The tables of a PostgreSQL store. See docs/checkpoint-format.md."""

from psycopg import sql

from twinflow._core.errors import WorkflowCheckpointException

from ._postgres_connections import Send
from ._storage import no_store_at

LEASE_LOST, ALREADY_MADE = "TF001", "TF002"
"""The SQLSTATEs with which `twinflow_fence` refuses a write."""

_MAKING_TABLES = 0x7477696E666C6F77  # An advisory lock: "twinflow" in ASCII.
_NAME = 'text COLLATE "C"'
_SESSION = f"workflow_name {_NAME} NOT NULL, session_id {_NAME} NOT NULL"

# Each script takes the tables from one version to the next.
_MIGRATIONS = (
    f"""
    CREATE TABLE twinflow_schema (version integer NOT NULL);
    INSERT INTO twinflow_schema VALUES (1);
    CREATE TABLE twinflow_checkpoints (
        position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        checkpoint_id {_NAME} NOT NULL UNIQUE,
        {_SESSION},
        graph_signature_hash text NOT NULL,
        document text NOT NULL,
        saved_as {_NAME},
        parts text
    );
    CREATE INDEX twinflow_by_workflow ON twinflow_checkpoints (workflow_name, position);
    CREATE INDEX twinflow_by_session ON twinflow_checkpoints (session_id, workflow_name, position);
    CREATE INDEX twinflow_by_saved_as ON twinflow_checkpoints (saved_as) WHERE saved_as IS NOT NULL;
    CREATE TABLE twinflow_parts (
        {_SESSION},
        name {_NAME},
        document text NOT NULL,
        PRIMARY KEY (workflow_name, session_id, name)
    );
    CREATE TABLE twinflow_sessions (
        {_SESSION},
        status {_NAME} NOT NULL,
        updated_at double precision NOT NULL,
        checkpoint_id {_NAME},
        request_ids text NOT NULL,
        error text,
        due_at double precision,
        journal_length integer NOT NULL,
        PRIMARY KEY (session_id, workflow_name)
    ) WITH (fillfactor = 80);
    CREATE INDEX twinflow_by_status ON twinflow_sessions (status, workflow_name, session_id);
    CREATE INDEX twinflow_by_deadline ON twinflow_sessions (workflow_name, due_at) WHERE due_at IS NOT NULL;
    CREATE TABLE twinflow_journal (
        {_SESSION},
        position integer,
        entry text NOT NULL,
        PRIMARY KEY (workflow_name, session_id, position)
    );
    CREATE TABLE twinflow_requests (
        {_SESSION},
        request_id {_NAME},
        PRIMARY KEY (session_id, workflow_name, request_id)
    );
    CREATE INDEX twinflow_by_request ON twinflow_requests (request_id, workflow_name);
    CREATE TABLE twinflow_answers (
        {_SESSION},
        answer {_NAME},
        checkpoint_id text NOT NULL,
        request_id {_NAME} NOT NULL,
        PRIMARY KEY (session_id, workflow_name, answer)
    );
    CREATE INDEX twinflow_by_answered ON twinflow_answers (request_id, workflow_name, session_id);
    CREATE TABLE twinflow_leases (
        {_SESSION},
        token {_NAME} NOT NULL,
        expires_at timestamptz NOT NULL,
        last_write bigint NOT NULL DEFAULT 0,
        PRIMARY KEY (workflow_name, session_id)
    ) WITH (fillfactor = 50);
    CREATE TABLE twinflow_releases (
        token {_NAME} PRIMARY KEY,
        last_write bigint NOT NULL,
        released_at timestamptz NOT NULL
    );
    CREATE INDEX twinflow_by_release ON twinflow_releases (released_at);

    -- After a restart of the server, every runner has the length of a lease in which to come back.
    CREATE FUNCTION twinflow_has_run_out(expires_at timestamptz, seconds double precision) RETURNS boolean
    LANGUAGE sql AS $$
        SELECT greatest(expires_at, pg_postmaster_start_time() + make_interval(secs => seconds)) < clock_timestamp()
    $$;

    CREATE FUNCTION twinflow_take(lock bigint, workflow text, session text, mine text, seconds double precision)
    RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(lock);
        INSERT INTO twinflow_leases AS lease
            VALUES (workflow, session, mine, clock_timestamp() + make_interval(secs => seconds))
            ON CONFLICT (workflow_name, session_id) DO UPDATE
            SET token = mine, expires_at = excluded.expires_at,
                last_write = CASE WHEN lease.token = mine THEN lease.last_write ELSE 0 END
            WHERE lease.token = mine OR twinflow_has_run_out(lease.expires_at, seconds);
        RETURN FOUND;
    END $$;

    CREATE FUNCTION twinflow_fence(
        lock bigint, workflow text, session text, mine text, seconds double precision,
        write bigint, opens boolean, releases boolean
    ) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(lock);
        IF opens AND NOT EXISTS (SELECT FROM twinflow_releases WHERE token = mine) THEN
            PERFORM twinflow_take(lock, workflow, session, mine, seconds);
        END IF;
        -- A write that was held up on a lost connection must not arrive after a later one.
        IF releases THEN
            DELETE FROM twinflow_leases
                WHERE workflow_name = workflow AND session_id = session AND token = mine AND last_write <= write;
        ELSE
            UPDATE twinflow_leases
                SET expires_at = clock_timestamp() + make_interval(secs => seconds), last_write = write
                WHERE workflow_name = workflow AND session_id = session AND token = mine AND last_write <= write;
        END IF;
        IF NOT FOUND THEN
            IF EXISTS (SELECT FROM twinflow_releases WHERE token = mine AND last_write = write) THEN
                RAISE SQLSTATE '{ALREADY_MADE}' USING MESSAGE = 'this write was made, and released its session';
            END IF;
            RAISE SQLSTATE '{LEASE_LOST}' USING MESSAGE = 'this runner no longer holds its session';
        END IF;
        IF releases THEN
            INSERT INTO twinflow_releases VALUES (mine, write, now())
                ON CONFLICT (token) DO UPDATE SET last_write = write, released_at = now();
            IF random() < 0.02 THEN
                DELETE FROM twinflow_releases WHERE token = ANY (ARRAY(
                    SELECT token FROM twinflow_releases WHERE released_at < now() - interval '1 hour'
                    ORDER BY released_at LIMIT 200 FOR UPDATE SKIP LOCKED
                ));
            END IF;
        END IF;
    END $$
    """,
)


def prepare_schema(send: Send, schema: str | None, location: str, begin: str, *, create: bool) -> str:
    """Bring the tables up to date, and return the quoted name of their schema. `begin` starts a transaction."""
    if schema is None:
        [(schema,)] = send("SELECT current_schema()", ())
    if schema is None:
        raise WorkflowCheckpointException(f"No schema on the search path of {location} exists. Pass schema=.")
    quoted = sql.Identifier(schema).as_string()
    if not (version := _version(send, schema, quoted, location)) and not create:
        raise no_store_at(location)
    # Tables that are up to date need no right to create anything.
    if version < len(_MIGRATIONS):
        send(f"{begin}; SELECT pg_advisory_xact_lock({_MAKING_TABLES}); SET LOCAL search_path = {quoted}", ())
        if not send("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema]):
            send(f"CREATE SCHEMA {quoted}", ())
        for script in _MIGRATIONS[_version(send, schema, quoted, location) :]:
            send(script, ())
        send("COMMIT", ())
    return quoted


def _version(send: Send, schema: str, quoted: str, location: str) -> int:
    if not send("SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'twinflow_schema'", [schema]):
        return 0
    [(version,)] = send(f"SELECT max(version) FROM {quoted}.twinflow_schema", ())
    if version not in range(1, len(_MIGRATIONS) + 1):
        raise WorkflowCheckpointException(
            f"The checkpoint database {location} has schema version {version!r}, and this twinflow reads up to "
            f"{len(_MIGRATIONS)}. Upgrade twinflow to read a newer one."
        )
    return int(version)
