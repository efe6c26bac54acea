"""The entry point of the `loglip` process."""

import gc

_GC_THRESHOLD = 100_000  # Allocations between collections. The imports allocate fewer objects, and no garbage.


def run_cli() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    from loglip_cli import main

    try:
        main(prog_name="loglip")
    finally:
        gc.freeze()  # Otherwise the collections at exit traverse every module, for a tenth of a subcommand's time.


if __name__ == "__main__":
    run_cli()
