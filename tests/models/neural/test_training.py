import subprocess
import sys

import numpy as np
import pytest
import torch

from thawline.models import tables
from thawline.models.agnn.model import Agnn
from thawline.models.base import Monitor, Validation
from thawline.models.kper.model import Kper
from thawline.models.neural.loop import DivergedError
from thawline.models.neural.optimizer import Optimizer
from thawline.models.neural.sampling import ClickBatches

SMALL = {"dimensions": 8, "learning_rate": 0.02}


def test_training_stops_early_and_keeps_the_best_epoch(dataset):
    figures, epochs = iter([0.1, 0.3, 0.2, 0.2, 0.9]), []
    scorer = Kper(**SMALL, patience=2).fit(
        dataset, Validation(lambda scorer: next(figures)), monitor=Monitor(epochs.append)
    )
    assert [epoch.number for epoch in epochs] == [1, 2, 3, 4]
    assert scorer.config.epochs == 2
    np.testing.assert_array_equal(scorer.vectors, scorer.refit(dataset).vectors)


def test_training_stops_once_the_gains_are_small(dataset):
    figures, epochs = iter([0.1, 0.3, 0.301, 0.302, 0.303, 0.304]), []
    Kper(**SMALL, patience=2).fit(dataset, Validation(lambda scorer: next(figures)), monitor=Monitor(epochs.append))
    assert len(epochs) == 4


@pytest.mark.parametrize("most_dense_rows", [5, 50])
def test_look_ups_have_pytorchs_own_gradients(most_dense_rows, monkeypatch):
    monkeypatch.setattr(tables, "MOST_DENSE_ROWS", most_dense_rows)
    torch.manual_seed(0)
    rows, offsets, gradients = torch.randint(10, (4, 3)), torch.tensor([0, 5, 5, 9]), []
    start = tables.random_table(10, 3).detach(), torch.rand(4, 3)

    def plain_sums(table, rows, weights, offsets=None):
        return torch.nn.functional.embedding_bag(rows, table, offsets, mode="sum", per_sample_weights=weights)

    for look_up, sums in ((tables.look_up, tables.weighted_sums), (torch.Tensor.__getitem__, plain_sums)):
        table, weights = (each.clone().requires_grad_() for each in start)
        parts = (
            look_up(table, rows),
            sums(table, rows, weights),
            sums(table, rows.flatten(), weights.flatten(), offsets),
        )
        sum(part.exp().sum() for part in (*parts, look_up(2 * table, rows))).backward()
        gradients.append((table.grad.to_dense(), weights.grad))
    torch.testing.assert_close(*gradients)


def test_a_loss_that_is_not_a_number_fails_loudly(dataset):
    with pytest.raises(DivergedError, match="learning_rate"):
        Agnn(learning_rate=1e30).fit(dataset)


def test_no_click_is_among_the_neighbours_that_predict_it(dataset):
    predicted = []
    for batch, _ in ClickBatches(dataset, torch.device("cpu"), folds=5, users_a_batch=32).epoch(torch.Generator()):
        users = batch.users[batch.rows]
        predicted += zip(users.tolist(), batch.answers.tolist(), strict=True)
        assert not (batch.fold.items_of_user.sample(users, 64)[0] == batch.answers[:, None]).any()
        assert not (batch.fold.users_of_item.sample(batch.answers, 64)[0] == users[:, None]).any()
    assert sorted(predicted) == list(zip(dataset.events.user, dataset.events.item, strict=True))


def test_kper_serves_the_limit_of_what_it_samples_in_training(dataset):
    torch.manual_seed(0)
    objective = Kper(**SMALL).settled(dataset).objective(dataset, torch.device("cpu"))
    network = objective.network.requires_grad_(False)
    sampled = objective._walk(torch.arange(5)[:, None].expand(-1, 20_000), torch.ones(5, 20_000))
    exact = objective.scorer(network).as_history[:5, 8:].reshape(5, 2, 9)
    np.testing.assert_allclose(torch.stack(sampled, dim=1), exact[..., :-1] / exact[..., -1:], atol=5e-3)


@pytest.mark.parametrize("model", [Kper(**SMALL, seeds=8, epochs=6), Agnn(**SMALL, epochs=10)])
def test_large_tables_learn_through_sparse_updates(model, encoded, dataset, monkeypatch):
    monkeypatch.setattr(tables, "MOST_DENSE_ROWS", 39)
    users = encoded.encoder.vocabulary.users
    best = encoded.items.ids[model.fit(dataset).top_k(dataset.queries(), 1).items[:, 0]]
    assert (users.str.head(4) == best.str.head(4)).mean() > 0.95


def test_a_sparse_update_leaves_other_rows_alone(monkeypatch):
    monkeypatch.setattr(tables, "MOST_DENSE_ROWS", 5)
    table, bias = tables.random_table(10, 3, 1.0), torch.nn.Parameter(torch.zeros(1))
    before, optimizer = table.detach().clone(), Optimizer([table, bias], 0.1, weight_decay=0.1)
    (tables.look_up(table, torch.tensor([2, 7, 7])) + bias).sum().backward()
    optimizer.step()
    assert (table != before).any(dim=1).nonzero().flatten().tolist() == [2, 7]


def test_networks_import_no_database_and_no_tracker():
    code = "import sys, thawline.models.kper.model, thawline.models.agnn.model; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"polars", "duckdb", "mlflow", "dagster", "pydantic", "lightgbm", "sparse_dot_topn"} & set(
        loaded.split()
    )
