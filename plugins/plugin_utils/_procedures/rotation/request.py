"""What the operator asks of a rotation, through the variables of cert_rotate."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....module_utils._model.records import Phase
from .authority import Authority
from .catalog import AUTHORITIES
from .holders import Carrying


@dataclass(frozen=True)
class RotationRequest:
    id: str
    authorities: tuple[str, ...]
    until: Phase = Phase.SWITCH
    keeps_key: bool = False
    days: float = 3650
    restarts_pods: bool = False
    preflight_errors: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    """The workers that the operator leaves behind, by their inventory or Node names."""
    carrying: Carrying = field(default_factory=Carrying)
    are_keys_published: bool = False
    encryption_provider: str = ""
    ignored_codes: tuple[str, ...] = ()

    @property
    def chosen(self) -> list[Authority]:
        """The named authorities that the request can apply to, in the catalog's order."""
        named = [authority for name, authority in AUTHORITIES.items() if name in self.authorities]
        if self.keeps_key:
            return [authority for authority in named if authority.can_be_extended]
        return named

    @property
    def chosen_names(self) -> list[str]:
        return [authority.name for authority in self.chosen]
