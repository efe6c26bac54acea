"""The entry point of `python -m benchmarks.soak`."""

from benchmarks.soak import sections
from benchmarks.speed.command import build_command

SECTIONS = {
    "kills": sections.measure_crash_recovery,
    "many_studies": sections.measure_many_studies,
    "many_results": sections.measure_many_results,
}

if __name__ == "__main__":
    build_command("soak.md", SECTIONS)()
