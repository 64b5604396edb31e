"""cert_rotate. Each round moves the hosts towards what the recorded phase demands, or records the next phase."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ....module_utils._model.records import Phase, Rotation
from .. import changing
from ..base import BackupSuffix, Procedure
from ..copies import CENSUS
from ..state import Ending, Round, State
from . import advancing, converging, course, forecast, key_delivery, phases, readiness, record, reporting, starting
from .request import RotationRequest

_STEPS: tuple[Callable[[State, Rotation, RotationRequest], Round | None], ...] = (
    advancing.record_extended_cas,
    advancing.begin_rollback,
    advancing.take_first_census,
    converging.spread_record,
    converging.put_back_encryption_keys,
    converging.settle_unfinished_writes,
    converging.deliver_keys,
    converging.prepare_hosts,
    converging.update_files,
    converging.update_cluster_objects,
    converging.store_flags,
    converging.rewrite_stored_data,
    converging.update_copies,
    advancing.complete_phase,
    advancing.leave_phase,
    advancing.take_last_census,
)
"""The steps of a rotation that has begun. Each round comes from the first step that has work to do."""


def _continue_rotation(state: State, rotation: Rotation, request: RotationRequest) -> Round | None:
    is_going_forward = request.until in (Phase.SWITCH, Phase.RETIRE)
    if is_going_forward and rotation.phase is Phase.REVERT and key_delivery.has_lost_old_key(state, rotation):
        # The rollback can never finish without the old key, so the only way out is forward.
        return advancing.begin_phase(state, rotation, Phase.SWITCH)
    course.require_same_course(rotation, request)
    if rotation.is_finished:
        return record.catch_up(state, rotation)
    for step in _STEPS:
        if planned := step(state, rotation, request):
            return planned
    return None


class Rotate(RotationRequest, Procedure):
    """The procedure that carries out a request."""

    job = "rotation"
    backup_suffix = BackupSuffix.ROTATE
    reads_tokens = True

    def _recorded_rotation(self, state: State) -> Rotation | None:
        """Returns the latest record, if that has this request's ID."""
        rotation = record.latest(state)
        return rotation if rotation and rotation.id == self.id else None

    def _spared_workers(self, state: State) -> Collection[str]:
        """Returns the workers that may be away. A rollback needs workers only if they hold one of its authorities."""
        if self.until is Phase.ROLLBACK and not any(authority.is_held_by_workers for authority in self.chosen):
            return list(state.cluster.unread)
        return self.absent

    def _require_readiness(self, state: State) -> None:
        readiness.require_every_host(state, self._spared_workers(state))
        if not state.taken:
            readiness.require_nothing_expired(state, extends_cas=self.keeps_key)
            readiness.require_api_access(state)

    def _choose_round(self, state: State) -> Round | None:
        latest = record.latest(state)
        if latest and self.id in latest.earlier_ids:
            course.require_same_authorities(latest.earlier_names.get(self.id, self.chosen_names), self)
            return None
        rotation = self._recorded_rotation(state)
        if not rotation:
            self._require_readiness(state)
            course.require_finished(latest, self)
            return starting.next_round(state, self)
        if not rotation.is_finished:
            self._require_readiness(state)
        planned = _continue_rotation(state, rotation, self)
        if planned and not planned.phase:
            return planned._replace(phase=str(rotation.phase))
        return planned

    def _is_forecast_due(self, state: State) -> bool:
        """The operator hears what will block `retire` after the first census, and before the run's first change."""
        if self.keeps_key or CENSUS not in state.outputs or state.has_changed_anything:
            return False
        rotation = self._recorded_rotation(state)
        return not rotation or phases.is_before_end_of_switch(rotation)

    def next_round(self, state: State) -> Round | None:
        if state.failures:
            return changing.settle(state)
        planned = self._choose_round(state)
        if planned and self._is_forecast_due(state):
            return planned._replace(notices=tuple(forecast.notices(state, self)))
        return planned

    def ending(self, state: State) -> Ending:
        rotation = self._recorded_rotation(state)
        faults = reporting.faults_left(state, rotation, self.ignored_codes)
        if reporting.has_errors(faults):
            return Ending(faults)
        if rotation:
            return Ending(faults, tuple(reporting.notes(state, rotation, self)))
        note = f"{self.id} finished earlier, so nothing was replaced. A new rotation needs a new cert_rotate_id."
        return Ending(faults, (note,))

    def old_keys(self, state: State) -> str:
        return reporting.old_keys(state, self._recorded_rotation(state))

    def allows_absence_of(self, host: str, *, has_stopped: bool) -> bool:
        return host in self.absent

    def status(self, state: State) -> dict[str, dict[str, object]]:
        """Returns the value of cert_rotate_status."""
        rotation = self._recorded_rotation(state)
        if not rotation:
            return {}
        return reporting.status(state, rotation, self)
