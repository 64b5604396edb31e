"""What the driver asks of a procedure. Each role's procedure holds the operator's request, and answers these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

from .state import Ending, Round, State


class Procedure(ABC):
    job: ClassVar[str]
    """The word for it in a message, as in "The rotation stopped"."""
    is_all_or_nothing: ClassVar[bool] = True
    """Whether one host's failure leaves the job undone for every host."""
    announces_success: ClassVar[bool] = True
    """Whether the notes of its ending say that it is done. If not, the driver says so."""

    @abstractmethod
    def next_round(self, state: State) -> Round | None:
        """Decides from the observed state alone, so that any run can go on where another stopped.

        It returns None when nothing is left to do, and raises a Problem to refuse.
        """

    @abstractmethod
    def ending(self, state: State) -> Ending:
        """Judges the cluster once no round is left."""

    @abstractmethod
    def old_keys(self, state: State) -> str:
        """Tells the operator of a run that has failed whether the old keys still work."""

    def reading_round(self, state: State) -> Round | None:
        """Returns a round that changes nothing, if its replies are needed before a plan can be made."""
        return None

    def preface(self, state: State) -> Iterable[str]:
        """Returns what the operator must hear before the plan."""
        return ()

    def allows_absence_of(self, host: str, *, has_stopped: bool) -> bool:
        """Whether it is no failure that this host could not be read."""
        return False

    def status(self, state: State) -> Mapping[str, object]:
        """Returns what the role gives to the operator's play in its variables."""
        return {}
