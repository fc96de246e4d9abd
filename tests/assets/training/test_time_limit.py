"""The division of `training.minutes`, on a simulated clock."""

from types import SimpleNamespace

import pytest

from thawline.assets.training import time_limit


@pytest.mark.parametrize("step_seconds", [0.5, 2, 5])
@pytest.mark.parametrize("network_count", [1, 3])
def test_endless_fits_leave_time_for_evaluation_registration_and_the_final_steps(
    monkeypatch, step_seconds, network_count
):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    limit = time_limit.TimeLimit(minutes=1)

    def evaluate_and_register():
        for _ in range(2):
            with limit.measure_overhead():
                clock.seconds += step_seconds

    evaluate_and_register()  # a model with no fit to speak of
    for _ in range(network_count):
        deadline = limit.next_deadline(network_count, has_blend=False)
        if deadline > clock.seconds:
            clock.seconds = deadline
            evaluate_and_register()
    assert 35 <= clock.seconds <= 48
