"""The `gridwarp` command: files and options in, calls to the public functions out."""

from gridwarp.cli.commands import app


def main() -> None:
    app(prog_name="gridwarp")
