"""Turns a project file into a `Project`, or says what is wrong with it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ValidationError

from thawline.assets.project.settings import ProjectSettings
from thawline.assets.project.values import Values, apply_overrides, project_name, read_values
from thawline.models.base import Recommender
from thawline.models.registry import FLOOR, MODELS
from thawline.serving.batch import BatchSettings
from thawline.serving.delivery import file_for
from thawline.warehouse.addresses import POSTGRESQL, scheme_of
from thawline.warehouse.dataset import SIDES
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.type_adapters import get_type_adapter


@dataclass(frozen=True)
class Project:
    settings: ProjectSettings
    path: Path  # of the project file
    models: dict[str, Recommender]  # the floor first
    named: frozenset[str]  # by the user, as against by default

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def identifier(self) -> str:
        """The name as Dagster allows it for jobs, groups and resources."""
        plain = self.name.replace("-", "_")
        return plain if plain.isidentifier() else f"project_{plain}"

    @property
    def data(self) -> Path:
        return self.folder / Path(self.settings.data or "").expanduser()

    @property
    def batch(self) -> BatchSettings:
        """With a path that holds wherever a later command is run."""
        to = self.settings.batch.to
        is_path = to and not scheme_of(to)
        return replace(self.settings.batch, to=str(self.folder / Path(str(to)).expanduser()) if is_path else to)

    def model_inputs(self, name: str) -> list[str]:
        """The assets that a model is built from."""
        pools = [f"{side}_pools" for side in SIDES if self.models[name].needs_pools]
        parts = [part for part in self.models[name].builds_on if part in self.models]
        return ["collaborative_graph", *pools, *(["impressions"] if self.settings.impressions else []), *parts]

    @property
    def schema(self) -> Schema:
        return Schema(**{each.name: getattr(self.settings, each.name) for each in fields(Schema)})


def load_project(path: Path, overrides: Sequence[str] = (), models: Sequence[str] = ()) -> Project:
    values = read_values(path)
    # Changing one model's setting on the command line must not drop the other default models.
    names_its_models = values.get("models") or any(override.startswith("models=") for override in overrides)
    apply_overrides(values, overrides, Path.cwd())
    project_name(values, path)
    given = {key: value for key, value in values.items() if value is not None}
    settings = validate(ProjectSettings, given, path)

    configured = settings.models or {}
    chosen = list(models) or [*([] if names_its_models else _defaults(settings.task)), *configured]
    for name in (*chosen, *configured):
        if name not in MODELS:
            raise UserError(f"There is no model '{name}'. {suggest(name, MODELS)}")
    for name in chosen:
        if settings.task not in MODELS[name].tasks:
            other_form = f"{name}_{settings.task}"
            hint = suggest(other_form, [other_form]) if other_form in MODELS else suggest("", _defaults(settings.task))
            raise UserError(f"The model '{name}' is not for task: {settings.task}. {hint}")

    def config_of(name: str) -> Recommender:
        return validate(MODELS[name], configured.get(name) or {}, path, ("models", name))

    configs = {name: config_of(name) for name in (*configured, *chosen)}
    chosen += [part for name in chosen for part in configs[name].builds_on if settings.task in MODELS[part].tasks]
    trained = {name: configs.get(name) or config_of(name) for name in MODELS if name in (FLOOR, *chosen)}
    project = Project(settings, path.resolve(), trained, frozenset(models or configured))
    _refuse_a_batch_among_the_inputs(project)
    return project


def _refuse_a_batch_among_the_inputs(project: Project) -> None:
    """The next night would learn from its own recommendations."""
    settings, batch = project.settings, project.batch
    if not batch.to or scheme_of(batch.to) == POSTGRESQL:
        return
    written = file_for(batch.to, batch.table)
    for name in ("interactions", "users", "items"):
        if table := getattr(settings, name):
            is_local = not scheme_of(table.path)
            read = (
                os.path.normpath(project.data / Path(table.path).expanduser()) if is_local else table.path.rstrip("/")
            )
            own = os.path.normpath(written) if is_local else written
            is_matched = fnmatchcase(own, read.replace("**/", "")) and (
                "**" in read or own.count("/") == read.count("/")
            )
            if is_matched or own == read or own.startswith(f"{read}/"):
                raise UserError(f"{project.path}: `batch.to` would write {written}, which `{name}.path` reads.")


def _defaults(task: str) -> list[str]:
    return [name for name, model in MODELS.items() if model.is_default and task in model.tasks]


def validate[T](kind: type[T], values: Values, path: Path, within: tuple[str, ...] = ()) -> T:
    try:
        return get_type_adapter(kind).validate_python(values)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is the better news.
        error = min(failure.errors(), key=lambda each: each["type"] != "unexpected_keyword_argument")
    place = [str(part) for part in error["loc"]]
    key = ".".join([*within, *place])
    if error["type"] == "unexpected_keyword_argument":
        raise UserError(f"{path}: `{key}` is not a setting. {suggest(place[-1], _keys(kind, place[:-1]))}")
    if error["type"] == "string_type" and isinstance(listed := error["input"], list) and listed:
        if place[-1] == "time":
            raise UserError(f"{path}: `{key}` takes one column. Name the one with the clock as `time_of_day`.")
        choices = f"one of {', '.join(map(str, listed))}" if listed[1:] else f"{listed[0]}, if that is right"
        raise UserError(
            f"{path}: `{key}` is yours to choose. In place of the list, write {choices}, or try it with "
            f"--set {shlex.quote(f'{key}={listed[0]}')}."
        )
    problems = {
        "missing": "it is required",
        "dataclass_type": "it must be a section of keys and values",
        "tuple_type": "it must be a list, such as [a, b]",
    }
    problem = problems.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace("Input", "it")
    raise UserError(f"{path}: {f'`{key}`: ' if key else ''}{problem}" + ("" if problem.endswith("?") else "."))


def _keys(kind: Any, place: list[str]) -> list[str]:
    """Of the section at that place, which may lie in a mapping or a list of sections."""
    for name in place:
        hint = get_type_hints(kind)[name] if is_dataclass(kind) else kind
        is_many = is_dataclass(kind) and get_origin(hint) in (dict, tuple)
        kind = hint if is_many else next(option for option in (hint, *get_args(hint)) if is_dataclass(option))
    return [each.name for each in fields(kind) if not each.metadata.get("internal")]
