"""A project's registered versions, and which of them is live."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from thawline.serving.registry import local, store
from thawline.serving.registry.local import BUNDLE, CHAMPION
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError
from thawline.warehouse.storage.home import ALIAS_PATTERN, NAME_PATTERN, home, make_folder

SEQUENCE, ERASED = "sequence", "erased"  # a version's tags: of its newest table, and of the users erased from it
# The registered model's tags. A champion that is not among those PROMOTED was put there by a person.
PINNED, PROMOTED, PREVIOUS = "pinned", "promoted", "previous_champion"
CHAMPION_HISTORY, MAX_HISTORY_LENGTH = "champion_history", 500  # the length fits MLflow's limit on a tag's value


class NotRegisteredError(UserError):
    pass


@dataclass(frozen=True)
class Version:
    number: int
    created: datetime
    aliases: tuple[str, ...]
    run_id: str
    source: str
    tags: dict[str, str]

    @property
    def model(self) -> str:
        return self.tags["model"]

    @property
    def sequence(self) -> int:
        return int(self.tags.get(SEQUENCE, 0))

    @property
    def cutoff(self) -> int:
        """The k in the `metric` tag, such as 10 in "Recall@10". It is 0 for RMSE."""
        return int(self.tags["metric"].partition("@")[2] or 0)

    def __str__(self) -> str:
        return f"version {self.number} ({self.model})"

    @property
    def is_on_this_machine(self) -> bool:
        return self.source.startswith(("file:", "/"))

    @contextmanager
    def files(self) -> Iterator[Path]:
        """The version's bundle: where it lies if that is on this machine, else a temporary copy."""
        if self.is_on_this_machine:
            yield Path(local_file_uri_to_path(self.source)) / BUNDLE
        else:
            with tempfile.TemporaryDirectory() as folder:
                address = f"{self.source}/{BUNDLE}"
                yield Path(download_artifacts(address, dst_path=folder, tracking_uri=store.tracking_uri()))


class Registry:
    def __init__(self, project: str, *, create: bool = False) -> None:
        self.project = project
        if not re.fullmatch(NAME_PATTERN, project):
            raise UserError(f"{project!r} is not the name of a project.")
        if not create and not store.exists():
            raise self._untrained()
        self.client = store.connect()
        if self._registered() is None:
            if not create:
                raise self._untrained()
            self.client.create_registered_model(project)

    @classmethod
    def find_project(cls, project: str) -> Self | None:
        """None if nothing of that name is registered."""
        with suppress(NotRegisteredError):
            return cls(project)
        return None

    def versions(self) -> list[Version]:
        """Newest first. Versions that Thawline did not make are left out."""
        aliases, found, token = self.aliases(), [], None
        while True:
            page = self.client.search_model_versions(f"name = '{self.project}'", page_token=token)
            found += [_version(version, aliases) for version in page if "model" in version.tags]
            if not (token := page.token):
                return sorted(found, key=lambda version: -version.number)

    def aliases(self) -> dict[str, int]:
        return {alias: int(number) for alias, number in self._model().aliases.items()}

    def find(self, version: int | str = CHAMPION) -> Version | None:
        """By number or by alias."""
        aliases = self.aliases()
        number = int(version) if re.fullmatch(r"[0-9]{1,9}", str(version)) else aliases.get(str(version))
        try:
            return _version(self.client.get_model_version(self.project, str(number)), aliases) if number else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def resolve(self, version: int | str | None = None, model: str | None = None) -> Version:
        """The version asked for, else the newest of the model asked for, else the champion."""
        if version is not None and model is not None:
            raise UserError("Choose a model or a version, not both.")
        if model is not None:
            found = next((each for each in self.versions() if each.model == model), None)
        else:
            found = self.find(CHAMPION if version is None else version)
        if found is None:
            wanted = f"'{model}' model" if model else CHAMPION if version is None else f"version '{version}'"
            raise UserError(f"'{self.project}' has no {wanted}. `thawline versions` lists what it has.")
        return found

    @property
    def is_pinned(self) -> bool:
        """By `thawline promote`, or by a person who moved the alias in MLflow."""
        model = self._model()
        champion = model.aliases.get(CHAMPION)
        return champion is not None and (PINNED in model.tags or int(champion) not in self._promoted(model))

    @property
    def previous_champion(self) -> int | None:
        number = self._model().tags.get(PREVIOUS)
        return int(number) if number else None

    def get_champion_history(self) -> list[int]:
        """Return the champions since a person last moved the alias, oldest first. The gate made each later change."""
        model = self._model()
        if CHAMPION not in model.aliases:
            return []
        history = [int(number) for number in model.tags.get(CHAMPION_HISTORY, "").split()]
        champion = int(model.aliases[CHAMPION])
        return history if history[-1:] == [champion] else [champion]

    def promote(self, version: Version, *, pin: bool) -> bool:
        """Makes a version the champion. Only another pin overrides a pin."""
        with self.lock():
            if self.is_pinned and not pin:
                return False
            self.resolve(version.number)  # pruning may have removed it while this waited
            history = self.get_champion_history()
            if history[-1:] != [version.number]:
                history = [version.number] if pin else [*history, version.number][-MAX_HISTORY_LENGTH:]
            # The tags go first, so that a crash leaves neither a rollback that the next night undoes nor a false pin.
            if pin:
                self._set_tag(PINNED, version.number)
            else:
                self.client.delete_registered_model_tag(self.project, PINNED)
            if (outgoing := self.aliases().get(CHAMPION, version.number)) != version.number:
                self._set_tag(PREVIOUS, outgoing)
            self._set_tag(PROMOTED, f"{outgoing} {version.number}")
            self.client.set_registered_model_alias(self.project, CHAMPION, str(version.number))
            self._set_tag(CHAMPION_HISTORY, " ".join(map(str, history)))
            self._set_tag(PROMOTED, version.number)
            return True

    def pin_if_moved(self) -> None:
        """Records a person's move of the alias, which then stays a pin even if they move it back."""
        with self.lock():
            model = self._model()
            champion, promoted = model.aliases.get(CHAMPION), self._promoted(model)
            if champion is not None and int(champion) not in promoted:
                self._set_tag(PINNED, champion)
                self._set_tag(CHAMPION_HISTORY, champion)
                self._set_tag(PREVIOUS, promoted[-1] if promoted else "")
                self._set_tag(PROMOTED, champion)

    def unpin(self) -> None:
        with self.lock():
            self._set_tag(PROMOTED, self.aliases().get(CHAMPION, ""))
            self.client.delete_registered_model_tag(self.project, PINNED)

    def set_alias(self, alias: str, version: Version) -> None:
        if not re.fullmatch(ALIAS_PATTERN, alias):
            raise UserError(f"{alias!r} cannot be an alias. Use a word such as challenger, but not latest or v3.")
        with self.lock():
            self.resolve(version.number)
            self.client.set_registered_model_alias(self.project, alias, str(version.number))

    def tag(self, version: Version, **tags: str) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.project, str(version.number), key, value)

    def lock(self) -> FileLock:
        """Held while aliases move or versions are removed."""
        return FileLock(make_folder("projects", self.project) / "aliases.lock")

    def _promoted(self, model: RegisteredModel) -> list[int]:
        """Where Thawline last put the alias. While it moves the alias, both places count."""
        if PROMOTED in model.tags:
            return [int(number) for number in model.tags[PROMOTED].split()]
        # Release 0.2.0 kept no such tag, but its gate tagged what it promoted.
        by_gate = next((each.number for each in self.versions() if each.tags.get("gate", "").startswith("Promoted")), 0)
        if by_gate and model.tags.get(PREVIOUS) != str(by_gate):
            return [by_gate]
        return [int(model.aliases[CHAMPION])] if CHAMPION in model.aliases else []

    def _set_tag(self, key: str, value: object) -> None:
        self.client.set_registered_model_tag(self.project, key, str(value))

    def _registered(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.project)
        except MlflowException as error:
            if "Invalid Host header" in error.message:
                problem = "refuses that host name. Add it to the server's --allowed-hosts"
                raise ServerError(f"The MLflow server at {store.web_address()} {problem}.") from None
            if error.get_http_status_code() in (401, 403):
                raise ServerError(
                    f"The MLflow server at {store.web_address()} refuses access to '{self.project}'. Check "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
                ) from None
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _model(self) -> RegisteredModel:
        return self.client.get_registered_model(self.project)

    def _untrained(self) -> NotRegisteredError:
        place = f"in {home()}" if local.is_in_use() else "at MLFLOW_TRACKING_URI"
        return NotRegisteredError(f"No model of '{self.project}' is registered {place}. Train one with `thawline run`.")


def _version(version: ModelVersion, aliases: dict[str, int]) -> Version:
    number = int(version.version)
    return Version(
        number=number,
        created=datetime.fromtimestamp(version.creation_timestamp / 1000, UTC),
        aliases=tuple(sorted(alias for alias, aliased in aliases.items() if aliased == number)),
        run_id=str(version.run_id),
        source=str(version.source),
        tags=dict(version.tags),
    )
