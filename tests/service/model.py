"""A reference model of the trial lifecycle, written for clarity, with a table of every trial ever issued."""

from dataclasses import dataclass, field

import loglip

DAY = 24 * 3600.0


@dataclass
class Entry:
    number: int
    state: str = "requeued"  # Or leased, expired, completed, failed, abandoned, pruned, discarded.
    holder: object = None
    issued_at: float = 0.0
    deadline: float = 0.0
    has_explicit_lease: bool = False
    expired_deadlines: list = field(default_factory=list)  # One for each expiry.


class Model:
    def __init__(self, budget, max_pending):
        self.budget, self.max_pending = budget, max_pending
        self.entries, self.max_duration, self.added_count = [], None, 0

    def find_entries(self, *states):
        return [entry for entry in self.entries if entry.state in states]

    def get_status(self):
        groups = (
            ("completed",),
            ("failed", "expired"),
            ("leased", "requeued"),
            ("abandoned",),
            ("pruned",),
            ("discarded",),
        )
        completed, failed, pending, abandoned, *others = (len(self.find_entries(*states)) for states in groups)
        return loglip.Status(completed, failed, pending, self.budget, abandoned, self.added_count, *others)

    def ask(self, count, now, lease, holder):
        count = min(count, self.max_pending)
        selected = self.find_entries("requeued")[:count]
        self._create_entries(selected, count, now)
        if not selected and self.budget is not None:
            for entry in self.find_entries("leased"):
                if len(selected) < count and self._has_expired(entry, now):
                    self._expire_entry(entry, selected)
            self._create_entries(selected, count, now)
        for entry in selected:
            entry.state, entry.holder, entry.has_explicit_lease = "leased", holder, lease is not None
            entry.issued_at, entry.deadline = now, now + (lease or DAY)
        return [entry.number for entry in selected]

    def _create_entries(self, selected, count, now):
        while len(selected) < count and (self.budget is None or len(self.entries) < self.budget):
            if self.get_status().pending == self.max_pending and not self._abandon_oldest(now):
                return
            self.entries.append(Entry(len(self.entries)))
            selected.append(self.entries[-1])

    def _abandon_oldest(self, now):
        for entry in self.find_entries("leased") if self.budget is None else ():
            if not entry.has_explicit_lease or now >= entry.deadline:
                entry.state = "abandoned"
                return True
        return False

    def _has_expired(self, entry, now):
        if len(entry.expired_deadlines) == 2:
            return now >= max(entry.deadline, *entry.expired_deadlines)
        is_straggler = self.max_duration is not None and now - entry.issued_at >= max(2 * self.max_duration, 2)
        return now >= entry.deadline or (is_straggler and not entry.has_explicit_lease)

    def _expire_entry(self, entry, selected):
        entry.expired_deadlines.append(entry.deadline)
        if len(entry.expired_deadlines) < 3:
            selected.append(entry)
        else:
            entry.state = "expired"
            for evicted in self.find_entries("expired")[: -self.max_pending]:
                evicted.state = "failed"

    def report_result(self, number, succeeded, now):
        entry = self.entries[number]
        if entry.state not in ("leased", "requeued") and not (entry.state == "expired" and succeeded):
            return False
        entry.state = "completed" if succeeded else "failed"
        if succeeded:
            self.max_duration = max(self.max_duration or 0, now - entry.issued_at)
        return True

    def report_step(self, number, should_prune):
        """The pruner's decision, `should_prune`, is not modeled."""
        if self.entries[number].state not in ("leased", "requeued"):
            return True
        if should_prune:
            self.entries[number].state = "pruned"
        return should_prune

    def replace_result(self, number, state):
        """Return whether the trial has a result to replace."""
        if has_result := self.entries[number].state not in ("leased", "requeued", "abandoned"):
            self.entries[number].state = state
        return has_result

    def _is_holder(self, number, holder):
        return self.entries[number].state == "leased" and holder in (None, self.entries[number].holder)

    def release(self, number, holder):
        if is_holder := self._is_holder(number, holder):
            self.entries[number].state = "requeued"
        return is_holder

    def renew(self, number, holder, deadline):
        if is_holder := self._is_holder(number, holder):
            self.entries[number].deadline, self.entries[number].has_explicit_lease = deadline, True
        return is_holder

    def restore(self):
        for entry in self.find_entries("leased"):
            entry.state = "requeued"
