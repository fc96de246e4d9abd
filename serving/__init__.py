"""Answers from registered models: `load("shop").recommend(users=new_signups, k=10)`."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from thawline.warehouse.openmp import limit_default_thread_count
from thawline.warehouse.storage.home import set_library_defaults

if TYPE_CHECKING:
    from thawline.serving.model import LoadedModel

set_library_defaults()


def load(project: str, version: int | str | None = None, *, model: str | None = None) -> "LoadedModel":
    """A version by number or alias, or the newest version of a model.

    By default the champion, which hands users on to the versions that a placement or the experiment names.
    """
    from thawline.serving.registry import local

    is_default = version is None and model is None
    if is_default and (champion := local.champion(project)):
        return with_aliases(load_folder(*champion))
    from thawline.serving.registry.versions import Registry

    found = Registry(project).resolve(version, model)
    with found.files() as folder:
        loaded = load_folder(folder, found.number)
    return with_aliases(loaded) if is_default else loaded


def with_aliases(champion: "LoadedModel") -> "LoadedModel":
    """Each is loaded when it first has a user."""
    if not (named := champion.fitted.policy.aliases):
        return champion
    from thawline.serving.registry.versions import Registry

    numbers = {alias: number for alias, number in Registry(champion.project).aliases().items() if alias in named}

    @cache
    def version(number: int) -> "LoadedModel":
        return champion if number == champion.version else load(champion.project, number)

    return replace(champion, aliases={alias: partial(version, number) for alias, number in numbers.items()})


def load_folder(folder: Path, version: int | None = None) -> "LoadedModel":
    """A version from the folder of its bundle. Saved pyfunc models call this, so its name and arguments must stay."""
    limit_default_thread_count()
    from thawline.serving.live.state import load_model
    from thawline.serving.registry.bundle import Bundle

    return load_model(Bundle.open(folder), version)
