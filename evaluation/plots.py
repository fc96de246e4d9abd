"""Pictures for Dagster and MLflow, as PNG bytes."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from thawline.evaluation.report import FEWEST_USERS, SHOWN_SLICES, Report
from thawline.models.base import Epoch
from thawline.warehouse.dataset import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_VERSION_LABELS = 12


def slices_plot(reports: Mapping[str, Report]) -> bytes:
    """Each model's headline figure by slice, with its 95% interval."""
    figure, axes = _figure()
    first = next(iter(reports.values()))
    names = [name for name in SHOWN_SLICES if name in first.slices and first.slices[name].users >= FEWEST_USERS]
    for place, (model, report) in enumerate(reports.items()):
        values = np.array([report.slices[name].headline.value for name in names])
        bounds = np.array([report.slices[name].headline.interval() for name in names]).reshape(-1, 2)
        offsets = np.arange(len(names)) + 0.7 * ((place + 0.5) / len(reports) - 0.5)
        axes.errorbar(offsets, values, np.abs(bounds.T - values), fmt="o", capsize=3, label=model)
    axes.set_xticks(range(len(names)), [f"{name}\n{first.slices[name].users:,} users" for name in names])
    axes.set(ylabel=f"{first.headline_name} on test rows", xlim=(-0.5, max(len(names), 1) - 0.5))
    figure.legend(loc="outside right upper", frameon=False)
    return _png(figure)


def curve_plot(epochs: Sequence[Epoch]) -> bytes:
    figure, axes = _figure()
    numbers = [epoch.number for epoch in epochs]
    axes.plot(numbers, [epoch.loss for epoch in epochs], color="C0")
    axes.set_xlabel("epoch")
    axes.set_ylabel("training loss", color="C0")
    other = axes.twinx()
    other.plot(numbers, [abs(epoch.validation or 0) for epoch in epochs], color="C1")
    other.set_ylabel("validation figure", color="C1")
    return _png(figure)


def nights_plot(values: Sequence[tuple[float, float, float]], versions: Sequence[int], label: str) -> bytes:
    """A figure for each night, with the bounds of its 95% interval. Lines join only the nights of one version."""
    figure, axes = _figure()
    nights, (value, low, high) = np.arange(len(values)) + 1, np.array(values).T
    axes.vlines(nights, low, high, alpha=0.2, linewidth=4)
    segments = np.split(nights - 1, np.flatnonzero(np.diff(versions)) + 1)
    for indices in segments:
        axes.plot(nights[indices], value[indices], "-o", markersize=3, color="C0")
    starts = [int(indices[0]) for indices in segments][:: -math.ceil(len(segments) / MAX_VERSION_LABELS)]
    version_axis = axes.secondary_xaxis("top")
    version_axis.set_xticks(nights[starts], [str(versions[index]) for index in starts])
    version_axis.set_xlabel("version")
    axes.set(xlabel="night", ylabel=label)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _png(figure)


def long_tail_plot(rows_by_node: Mapping[str, Array]) -> bytes:
    figure, axes = _figure()
    for label, counts in rows_by_node.items():
        ranks = np.unique(np.geomspace(1, len(counts), 200).astype(int))
        axes.loglog(ranks, np.sort(counts)[::-1][ranks - 1], label=label)
    axes.set(xlabel="rank", ylabel="rows")
    axes.legend(frameon=False)
    return _png(figure)


def lines_plot(lines: Mapping[str, Sequence[float]], ticks: Sequence[str], label: str) -> bytes:
    figure, axes = _figure(height=4)
    for place, (name, values) in enumerate(lines.items()):
        axes.plot(ticks, values, "--x" if place < len(lines) - 10 else "-o", markersize=4, label=name)  # 10 colours
    axes.set_ylabel(label)
    figure.legend(loc="outside right upper", frameon=False)
    return _png(figure)


def _figure(height: float = 3) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure  # an unchanged night draws nothing

    figure = Figure(figsize=(7, height), dpi=90, layout="constrained")
    axes = figure.subplots()
    axes.grid(axis="y", alpha=0.3)
    return figure, axes


def _png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
