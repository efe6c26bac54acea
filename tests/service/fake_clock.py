"""A replacement for the `time` module in `loglip.clock`, whose wall clock can step."""

from loglip import clock


class FakeClock:
    def __init__(self, monkeypatch):
        self.elapsed, self.offset = 0.0, 1_800_000_000.0
        monkeypatch.setattr(clock, "time", self)
        monkeypatch.setattr(clock, "_offsets", [self.offset])

    def monotonic(self):
        return self.elapsed

    def time(self):
        return self.elapsed + self.offset
