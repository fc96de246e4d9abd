"""A paper's tables and figures for one data set, as Markdown and images."""

from collections.abc import Iterable, Mapping, Sequence

from thawline.assets.papers import published
from thawline.assets.papers.plan import AS_IN_THE_PAPER, KPER, Plan
from thawline.assets.papers.results import Results
from thawline.evaluation.metrics import CUTOFFS
from thawline.evaluation.plots import lines_plot
from thawline.evaluation.slices import USER_GROUPS
from thawline.warehouse.splits import Kind

RECALL, PRECISION = "recall_at_10", "precision_at_10"
SPLIT_TITLES = {"clicks": "Warm", "users": "New users", "items": "New items"}
_PROBINGS = ("random-seeds", "k-means-seeds", "all-seeds", "probe-interactions", "probe-graph")
_PARTS = ("no-interaction-attention", "no-graph-attention", "no-referencing")
ABLATION_TABLES = {
    "Table VI: how seeds are chosen": (AS_IN_THE_PAPER, *_PROBINGS),
    "Table VII: what each part adds": (AS_IN_THE_PAPER, *_PARTS),
    "Table VIII: neighbours and hops": ("l-8", "l-16", "l-32", "k-0", "k-1", "k-2", "k-3"),
}
UNCHANGED = {AS_IN_THE_PAPER: "The paper's form", "l-16": "l = 16, unchanged", "k-2": "K = 2, unchanged"}


def write_up(plan: Plan, data_set: str, results: Mapping[Kind, Results]) -> dict[str, bytes]:
    """Files by name."""
    stem = f"{plan.paper.name}-{data_set}"
    if plan.paper is KPER:
        pictures = _kper_pictures(stem, results["clicks"])
        sections = [*_kper_tables(data_set, results["clicks"]), *(f"![{name}]({name})" for name in pictures)]
    else:
        pictures, sections = {}, _agnn_tables(plan, data_set, results)
    limit = f", for at most {plan.epochs} epochs" if plan.epochs else ""
    method = (
        f"Splits: {plan.seeds}, and {min(plan.seeds, plan.ablation_seeds)} for ablations. Settings tried for each "
        f"network on each split: {plan.trials}{limit}. Figures are the mean ± the standard deviation between splits."
    )
    page = "\n\n".join([f"# {plan.paper.name.upper()} on {data_set}", method, *sections])
    return {f"{stem}.md": f"{page}\n".encode()} | pictures


def _kper_tables(data_set: str, results: Results) -> list[str]:
    def cells(entry: str, metrics: Sequence[str], printed_as: str | None = None, of: Results = results) -> list[str]:
        printed = [published.of_kper(data_set, printed_as or entry, metric) for metric in metrics]
        ours = [of.spread(entry, metric) for metric in metrics]
        theirs = ["" if figure is None else f"{figure:.2f}" for figure in printed]
        return [cell for pair in zip(ours, theirs, strict=True) for cell in pair]

    def against_kper(entry: str) -> str:
        is_comparable = AS_IN_THE_PAPER in results.fits and entry != AS_IN_THE_PAPER
        return str(results.difference(entry, AS_IN_THE_PAPER, RECALL)) if is_comparable else ""

    labels = {name: KPER.entries[name].label for name in results.fits if not KPER.entries[name].ablates}
    top_k = ["Recall@10", "Published", "Precision@10", "Published", "Recall against the paper's form"]
    sections = [
        _table(
            "Table III: the top 10, in percent",
            ["Model", *top_k],
            ([label, *cells(name, (RECALL, PRECISION)), against_kper(name)] for name, label in labels.items()),
        ),
        _table(
            "Tables IV and V: AUC, and recall weighted towards rare items",
            ["Model", "AUC", "Published", "PSR@10", "Published"],
            ([label, *cells(name, ("auc", "psr_at_10"))] for name, label in labels.items()),
        ),
    ]
    for title, names in ABLATION_TABLES.items():
        varied = [name for name in names if name in results.fits and name not in UNCHANGED]
        if varied:
            fitted = {name: AS_IN_THE_PAPER if name in UNCHANGED else name for name in names}
            rows = (
                [
                    UNCHANGED.get(name) or KPER.entries[name].label,
                    *cells(entry, (RECALL, PRECISION), name, results.among_ablations(varied)),
                    against_kper(entry),
                ]
                for name, entry in fitted.items()
                if entry in results.fits
            )
            sections.append(_table(title, ["KPER", *top_k], rows))
    return sections


def _kper_pictures(stem: str, results: Results) -> dict[str, bytes]:
    def lines(metrics: Sequence[str]) -> dict[str, list[float]]:
        return {
            entry.label: [100 * results.values(name, metric).mean() for metric in metrics]
            for name, entry in KPER.entries.items()
            if name in results.fits and not entry.ablates
        }

    groups, recalls = [name.replace("_", " ") for name in USER_GROUPS], [f"recall_at_{k}" for k in CUTOFFS]
    return {
        f"{stem}-by-k.png": lines_plot(lines(recalls), [f"K = {k}" for k in CUTOFFS], "Recall@K, percent"),
        f"{stem}-by-group.png": lines_plot(lines(USER_GROUPS), groups, "Recall@10, percent"),
    }


def _agnn_tables(plan: Plan, data_set: str, results: Mapping[Kind, Results]) -> list[str]:
    entries, titles = plan.paper.entries, [SPLIT_TITLES[kind] for kind in results]
    fitted = list(next(iter(results.values())).fits)
    rows = [
        [
            entries[name].label,
            *(each.spread(name, metric, 1, 3) for metric in ("rmse", "mae") for each in results.values()),
        ]
        for name in fitted
        if not entries[name].ablates
    ]
    rows += [
        [label, *(f"{figures[kind]:.3f}" if kind in figures else "" for kind in results), *[""] * len(results)]
        for label, figures in (published.AGNN.items() if data_set == "ml-100k" else ())
    ]
    header = [f"{title}, {metric}" for metric in ("RMSE", "MAE") for title in titles]
    differences = [
        [entries[name].label, *(str(each.difference(name, "agnn", "rmse")) for each in results.values())]
        for name in fitted
        if name != "agnn" and "agnn" in fitted
    ]
    return [
        _table("Errors", ["Model", *header], rows),
        _table("RMSE against AGNN's: above 0 is worse", ["Model", *titles], differences),
    ]


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
