"""What the driver asks of a procedure. Each role's procedure holds the operator's request, and answers these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import ClassVar

from .state import Ending, Round, State


class BackupSuffix(Enum):
    """The end of a backup's name on a host. A repair's has none, so that `cert_repair_undo=last` can find it."""

    ROTATE = "-rotate"
    UNDO = "-undo"
    NODES = "-nodes"
    RESTORE = "-restore"


class Procedure(ABC):
    job: ClassVar[str]
    """The word for it in a message, as in "The rotation stopped"."""
    is_all_or_nothing: ClassVar[bool] = True
    """Whether the job is done for every host or for none.

    If so, the notes of its ending say that it is done. If not, the driver names the hosts that are.
    """
    backup_suffix: ClassVar[BackupSuffix | None] = None
    reads_tokens: ClassVar[bool] = False
    """Whether the hosts must note which keys signed their pods' tokens."""

    @property
    def asks_rights(self) -> bool:
        """Whether the hosts must ask the API about the rights of their client certificates."""
        return False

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

    def backup_to_put_back(self, state: State) -> str:
        """Returns the name of a backup that the hosts must look into before a plan can be made."""
        return ""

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
