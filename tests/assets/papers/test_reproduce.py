"""`thawline reproduce`, on generated files in the layout of one of the paper's data sets."""

import numpy as np
import pytest
from scipy.stats import wilcoxon

from thawline.assets.papers.fitting import PaperFitter, _tuned
from thawline.assets.papers.results import Results
from thawline.models.base import Validation
from thawline.models.baselines.bpr import Bpr
from thawline.models.neural.loop import DivergedError
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.snapshots import Warehouse


@pytest.fixture
def data(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "data" / "book-crossing"
    folder.mkdir(parents=True)
    clicks = [(user, user % 2 + 2 * item) for user in range(200) for item in random.choice(30, 10, replace=False)]
    (folder / "ratings_final.txt").write_text("".join(f"{user}\t{item}\t1\n" for user, item in clicks))
    (folder / "kg_final.txt").write_text("".join(f"{item}\t0\t{60 + item % 2}\n" for item in range(60)))
    (folder / "item_index2entity_id.txt").write_text("".join(f"book-{item}\t{item}\n" for item in range(60)))
    return folder.parent


def test_it_resumes_names_what_it_skipped_and_writes_the_tables(home, thawline, data, tmp_path, monkeypatch):
    quick = ("--models", "popularity,bpr,kper-paper,k-0", "--seeds", 2, "--ablation-seeds", 1, "--epochs", 1)
    command, fit = ("reproduce", "kper", "--data", data, "--trials", 1, *quick), PaperFitter._fit
    with monkeypatch.context() as patch:
        patch.setattr(PaperFitter, "_fit", lambda self, which, *rest: 1 / 0 if which.seed else fit(self, which, *rest))
        thawline(*command, status=1)
    ran = thawline(*command)
    assert "3 of 7 fits are done already" in ran.err
    assert all(f"Skipped {name}" in ran.err for name in ("lastfm", "mind", "dianping"))

    page = (tmp_path / "reproduction" / "kper-book-crossing.md").read_text()
    fits = {
        name: {seed: Warehouse("reproduce-kper").require(f"book-crossing.clicks.{name}.{seed}") for seed in (0, 1)}
        for name in ("popularity", "bpr")
    }
    recalls = [100 * each.table("users")["figure"].mean() for each in fits["bpr"].values()]
    assert f"| BPR-MF | {np.mean(recalls):.2f} ± {np.std(recalls, ddof=1):.2f} | 2.01 |" in page
    assert "| K = 0 |" in page
    first = {name: {0: by_seed[0]} for name, by_seed in fits.items()}
    ours, floor = (first[name][0].table("users").sort("user")["figure"].to_numpy() for name in ("bpr", "popularity"))
    found = Results(first).difference("bpr", "popularity", "recall_at_10")
    assert found.p == pytest.approx(wilcoxon((ours - floor).round(9)).pvalue)

    client = Registry("reproduce-kper").client
    (run,) = client.search_runs([client.get_experiment_by_name("reproduce-kper").experiment_id])
    logged = {each.path.removeprefix("kper-book-crossing") for each in client.list_artifacts(run.info.run_id)}
    assert logged == {".md", "-by-k.png", "-by-group.png"}


def test_a_fit_that_diverges_is_tried_again_more_gently():
    def fit(config):
        if config.learning_rate > 0.5:
            raise DivergedError
        return config

    assert _tuned(Bpr(learning_rate=1), {}, 1, fit, Validation(lambda scorer: 0), 0)[1] == {"learning_rate": 0.1}


def test_an_unknown_model_is_refused(home, thawline):
    assert "Did you mean 'lightgcn'" in thawline("reproduce", "kper", "--models", "litegcn", status=2).err
