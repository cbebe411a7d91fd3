"""The store in PostgreSQL, which two controllers may share. Import it late: psycopg is an extra."""

from stoker.errors import StokerError

try:
    import psycopg  # noqa: F401
except ImportError:
    raise StokerError("a store in PostgreSQL needs psycopg: install Stoker with its `postgres` extra") from None
