"""What each group of the blend's signals adds: test figures with all of them, and without each group in turn.

OMP_NUM_THREADS=1 python benchmarks/signals.py PROJECT [--slice next_item] [--networks kper agnn sasrec]

To save time, the rankers learn from fewer users than by default. It also prints
each signal's share of how far the scores move.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from common import prepare

from thawline.evaluation.report import ALL
from thawline.models.base import Scorer
from thawline.models.blend.model import Blend
from thawline.models.registry import MODELS

USERS_A_FOLD = 1_500
GROUPS = {
    "Trends": "slow_trend trend fast_trend",
    "Neighbours": "ease walk recent_walk latest_walk item_neighbours latest_neighbours last_neighbours factors",
    "Transitions": "follows follows_last precedes precedes_last lately_beside",
    "Two steps": "two_steps two_steps_last two_steps_long recent_two_steps",
    "Diffusion": "diffusion diffusion_last far_diffusion",
    "Sessions": "same_session",
    "Repeats": "repeats recent_repeats latest_repeats habit recent_habit basket_share",
    "Intervals": "due due_for_user",
    "Profiles": "like_profiles",
    "Content": "attributes recent_attributes latest_attributes last_attributes rare_attributes graph attribute_factors",
    "Look-alikes": "look_alikes encoded_content encoded_look_alikes encoded_walk",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", help="a project file, or a built-in project's name")
    parser.add_argument("--data", type=Path, help="a built-in project's raw files")
    parser.add_argument("--networks", nargs="*", default=[], help="each is added by itself to the blend without any")
    parser.add_argument("--slice", default=ALL)
    arguments = parser.parse_args()
    data = prepare(arguments.project, arguments.data)
    test = replace(data.test, slices={ALL: data.test.slices[arguments.slice]})

    def fit(name: str) -> Scorer:
        return MODELS[name]().fit(data.dataset(MODELS[name]()), data.early_stopping)

    def report(label: str, parts: dict[str, Scorer], without: tuple[str, ...] = ()) -> dict[str, float]:
        blend = Blend(without=without, users_a_fold=USERS_A_FOLD, replayed=0)
        scorer = blend.fit(data.dataset(blend), data.early_stopping, parts)
        print(f"| {label} | {100 * test.overall(scorer).value:.2f} |", flush=True)
        return {name.split("/")[-1]: share for name, share in scorer.diagnostics().items() if "trained_items" in name}

    print(f"| Signals | Recall@10 on {arguments.slice} |\n|---|--:|")
    parts = {"ease": fit("ease")}
    shares = report("Every signal but the networks", parts)
    for group, names in GROUPS.items():
        if shares.keys() & names.split():
            report(f"Without: {group}", parts, tuple(names.split()))
    for name in arguments.networks:
        report(f"With `{name}`", parts | {name: fit(name)})
    print(", ".join(f"{name} {share:.1%}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
