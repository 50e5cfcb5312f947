"""Which of the scripts in migrations/ a database still needs."""

from pathlib import Path

from rondel.common.errors import StoreError

_MIGRATIONS = Path(__file__).parent / "migrations"


def scripts_after(version: int, database: str, dialect: str) -> list[Path]:
    scripts = sorted(_MIGRATIONS.glob(f"{dialect}/[0-9][0-9][0-9][0-9]_*.sql"))
    if version > len(scripts):
        raise StoreError(
            f"The database {database} was written by a newer release of Rondel (format {version}; "
            f"this one reads up to {len(scripts)}), and was left alone. Upgrade Rondel."
        )
    return scripts[version:]
