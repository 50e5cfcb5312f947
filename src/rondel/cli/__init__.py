"""The `rondel` command."""


def main() -> None:
    from rondel.cli.app import app

    app(prog_name="rondel")
