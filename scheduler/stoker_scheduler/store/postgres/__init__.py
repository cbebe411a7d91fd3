"""The store in PostgreSQL, which two controllers may share. Import it late: psycopg is an extra."""

from stoker.errors import StokerError
from stoker.extras import advice_for

try:
    import psycopg  # noqa: F401
except ImportError:
    raise StokerError(f"a store in PostgreSQL needs the postgres extra: {advice_for('postgres')}") from None
