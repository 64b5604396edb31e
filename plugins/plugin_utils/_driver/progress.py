"""The lines by which an operator follows a run."""

from __future__ import annotations

from dataclasses import dataclass

from .._procedures import wording
from .._procedures.state import Round
from .plan import Outline, outline_of

SILENCE_SECONDS = 25
"""A run that has said nothing for this long says what it waits for."""


def progress_line(position: str, seconds: float, text: str) -> str:
    minutes, seconds_over = divmod(int(seconds), 60)
    timed = f"{minutes}:{seconds_over:02}  {text}"
    return f"{position}, {timed}" if position else timed


@dataclass
class Progress:
    began: float
    last_spoke: float
    done: int = 0
    ahead: tuple[Outline, ...] = ()
    """The planned steps that are still to come."""
    last_wait: str = ""
    """The text of the wait that is going on."""
    is_past_the_plan: bool = False

    @property
    def position(self) -> str:
        if self.is_past_the_plan:
            return f"{self.done} (after the plan)"
        return f"{self.done} of {self.done + len(self.ahead)}"

    def _line(self, text: str, now: float) -> str:
        self.last_spoke = now
        return progress_line(self.position if self.done else "", now - self.began, text)

    def _line_for_wait(self, text: str, now: float) -> str:
        if text == self.last_wait and now - self.last_spoke < SILENCE_SECONDS:
            return ""
        self.last_wait = text
        return self._line(text, now)

    def _count(self, planned: Round) -> str:
        """Returns a remark if the round changes the total, as a step that the plan lacks does."""
        old_total = self.done + len(self.ahead)
        self.done += 1
        if not self.ahead:
            self.is_past_the_plan = True
            return ""
        outline = outline_of(planned)
        if outline in self.ahead:
            self.ahead = self.ahead[self.ahead.index(outline) + 1 :]
        new_total = self.done + len(self.ahead)
        return "" if new_total == old_total else f" (the plan had {old_total} in all)"

    def begin(self, planned: Round, now: float, *, is_counted: bool) -> str:
        """Returns the line for a round, or "" if it needs none."""
        text = wording.summary(planned)
        if planned.awaits:
            return self._line_for_wait(text, now)
        if not text:
            return ""
        self.last_wait = ""
        if is_counted:
            text += self._count(planned)
        return self._line(text, now)
