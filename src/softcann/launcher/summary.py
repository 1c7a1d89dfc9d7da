"""The summary of a run, as text and as JSON."""

import os
import signal
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from softcann.capi.parts import HOST_BYTES
from softcann.launcher.setup import Setup
from softcann.launcher.wheels import wheel_mismatch
from softcann.runtime.journal import Finding, Journal

FINDINGS_STATUS = 3  # the exit status of a run whose command succeeded, but whose findings fail it

_SHOWN_FINDINGS = 10  # of each kind; the JSON has them all
_LABEL_WIDTH, _LINE_WIDTH = 14, 110
# By the journal's kind of finding: its label in the text, and its key in the JSON.
_SECTIONS = {
    "slow": ("AI CPU", "slow_steps"),
    "refused": ("Refused", "refusals"),
    "unreported": ("Unreported", "unreported_failures"),
    "race": ("Races", "races"),
    "host": ("Host memory", "host_memory"),
    "mislabelled": ("Mislabelled", "mislabelled_copies"),
}
_STRICT_KINDS = {"race": "a race", "slow": "a step on the AI CPU", "host": "a tensor in host memory"}


def shown_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _described(finding: Finding) -> str:
    place = finding.place
    if "PWD" in os.environ:
        place = place.removeprefix(os.environ["PWD"] + os.sep)
    when = "once" if finding.times == 1 else f"{finding.times:,} times"
    where = f", {'at' if finding.times == 1 else 'first at'} {place}" if place else ""
    why = f": {finding.detail}" if finding.kind in ("refused", "unreported") else ""
    return f"{finding.subject} ({when}{where}){why}"


@dataclass(frozen=True)
class Summary:
    """What one run did, and whether it passes."""

    setup: Setup
    journal: Journal
    command_status: int = 0  # minus the signal, if one killed the command

    def findings(self, kind: str) -> list[Finding]:
        """The findings of one kind, the most frequent first."""
        return sorted(
            (each for each in self.journal.findings if each.kind == kind), key=lambda each: -each.times
        )

    def total(self, kind: str) -> int:
        return sum(each.times for each in self.findings(kind))

    @property
    def violations(self) -> list[str]:
        """What --strict objects to."""
        return [text for kind, text in _STRICT_KINDS.items() if self.setup.is_strict and self.findings(kind)]

    @property
    def status(self) -> int:
        return self.command_status or (FINDINGS_STATUS if self.failure else 0)

    @property
    def failure(self) -> str | None:
        """Why the run failed, as far as the library saw."""
        if not self.command_status:
            if self.findings("unreported"):
                return "Work on a stream failed, and the program never synchronised that stream."
            return f"--strict found {' and '.join(self.violations)}." if self.violations else None
        mismatch = None if self.journal.findings else wheel_mismatch()
        hint = f" {mismatch}" if mismatch else ""
        if self.command_status < 0:
            return self._killed_by(-self.command_status) + hint
        latest = {each.kind: each for each in self.journal.findings}
        exception = latest["exception"].detail if "exception" in latest else ""
        if "memory" in latest and (not exception or "memory" in exception.lower()):
            return f"Out of device memory, which is {shown_bytes(self.setup.part.memory_bytes)}."
        if "refused" in latest and (not exception or exception.startswith("RuntimeError")):
            return f"{latest['refused'].subject} was refused."
        return exception or f"Exit status {self.command_status}.{hint}"

    def _killed_by(self, number: int) -> str:
        text = f"Killed by signal {number} ({signal.strsignal(number)})."
        if number == signal.SIGSEGV and self.setup.is_strict:
            return f"{text} Under --strict, the host's own access to device memory does that."
        if number == signal.SIGKILL and self.journal.peak_bytes > HOST_BYTES / 2:
            return f"{text} The host's {shown_bytes(HOST_BYTES)}, which hold the device's, may have run out."
        return text

    def memory_text(self) -> str:
        return f"{shown_bytes(self.journal.peak_bytes)} of {shown_bytes(self.setup.part.memory_bytes)}"

    def _rows(self) -> Iterator[tuple[str, list[str]]]:
        called = self.findings("called")
        names = ", ".join(
            f"{each.subject.removeprefix('aclnn')}\N{NO-BREAK SPACE}{each.times:,}" for each in called
        )
        yield "Operators", [f"{_counted(self.total('called'), 'call')}: {names}" if called else "none called"]
        failed = self.total("memory")
        failures = f"; {_counted(failed, 'allocation')} did not fit" if failed else ""
        yield "Peak memory", [self.memory_text() + failures]
        for kind, (label, _) in _SECTIONS.items():
            findings = self.findings(kind)
            lines = [_described(each) for each in findings[:_SHOWN_FINDINGS]]
            if len(findings) > _SHOWN_FINDINGS:
                lines.append(f"and {len(findings) - _SHOWN_FINDINGS} more, which --report lists")
            if kind == "race" and not lines:
                lines = ["none" if self.setup.checks_races else "not checked"]
            yield label, lines
        if failure := self.failure:
            yield "Failed", [failure]

    def lines(self) -> list[str]:
        lines = [f"softcann, as {self.setup.part.soc_name}:"]
        for label, items in self._rows():
            for index, item in enumerate(items):
                lines += textwrap.wrap(
                    item,
                    _LINE_WIDTH,
                    initial_indent=f"  {'' if index else label:<{_LABEL_WIDTH - 2}} ",
                    subsequent_indent=" " * (_LABEL_WIDTH + 3),
                    break_long_words=False,
                    break_on_hyphens=False,
                )
        # The no-break space kept each operator on one line with its count.
        return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]

    def report(self) -> dict[str, Any]:
        part = self.setup.part
        sections = {
            key: [
                {
                    "what": each.subject,
                    "message": each.detail,
                    "count": each.times,
                    "line": each.place or None,
                }
                for each in self.findings(kind)
            ]
            for kind, (_, key) in _SECTIONS.items()
        }
        return {
            "chip": part.chip.name,
            "soc_name": part.soc_name,
            "exit_status": self.status,
            "failure": self.failure,
            "operators": {each.subject: each.times for each in self.findings("called")},
            "peak_memory_bytes": self.journal.peak_bytes,
            "device_memory_bytes": part.memory_bytes,
            "failed_allocations": self.total("memory"),
        } | sections
