"""Entry point of `python -m loglip`. No module imports it, so the SDK does not depend on the CLI."""

from loglip_cli.__main__ import run_cli

if __name__ == "__main__":
    run_cli()
