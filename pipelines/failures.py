"""Why a Dagster run failed, in words for a person."""

from collections.abc import Iterable
from dataclasses import dataclass

import dagster as dg
from dagster import DagsterEventType as Kind

from thawline.serving.registry.versions import NotRegisteredError
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError, plain_if_outage

_KINDS = {Kind.STEP_FAILURE, Kind.RESOURCE_INIT_FAILURE, Kind.ASSET_CHECK_EVALUATION}
_MISTAKES = (UserError.__name__, NotRegisteredError.__name__)


@dataclass(frozen=True)
class Failure:
    message: str
    is_users: bool  # a mistake in the data or the settings, not a fault of the program
    trace: str = ""


def failures_of(instance: dg.DagsterInstance, run_id: str) -> list[Failure]:
    return failures_in(entry.dagster_event for entry in instance.all_logs(run_id, _KINDS) if entry.dagster_event)


def failures_in(events: Iterable[dg.DagsterEvent]) -> list[Failure]:
    failures = []
    for event in events:
        if event.event_type == Kind.ASSET_CHECK_EVALUATION:
            check = event.asset_check_evaluation_data
            if not check.passed and check.blocking and check.severity == dg.AssetCheckSeverity.ERROR:
                is_data_check = check.asset_key.path[-1] == "interactions"
                lead = f"The data check '{check.check_name}' failed. " if is_data_check else ""
                is_users = is_data_check or check.check_name == "no_new_damage"
                failures.append(Failure(f"{lead}{check.metadata['finding'].value}", is_users))
        elif event.event_type in _KINDS and (error := getattr(event.event_specific_data, "error", None)):
            cause = error.cause or error
            message = cause.message.strip()
            if plain := plain_if_outage(message):
                failures.append(Failure(plain, is_users=False))
            elif cause.cls_name in (*_MISTAKES, ServerError.__name__):
                failures.append(Failure(message.partition(": ")[2], is_users=cause.cls_name in _MISTAKES))
            elif cause.cls_name != "DagsterAssetCheckFailedError":
                failures.append(Failure(message, False, "" if "[Errno" in message else "".join(cause.stack)))
    return list(dict.fromkeys(failures))
