"""Trains RecTools' SASRec on ./log.csv and ./tags.csv, leaving one out. Runs in RecTools' own environment.

Arguments: its settings as JSON, and the most CPU seconds to train for. Scoring is not counted.
"""

import json
import logging
import sys
import time
import warnings

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

EPOCHS_A_LOOK, PATIENCE = 3, 3

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
settings, most_seconds = json.loads(sys.argv[1]), float(sys.argv[2])
log = pd.read_csv("log.csv", parse_dates=["time"]).set_axis(["user_id", "item_id", "datetime"], axis=1).assign(weight=1)
back = log.groupby("user_id")["datetime"].rank(ascending=False)
tags = pd.read_csv("tags.csv").set_axis(["id", "value"], axis=1).assign(feature="tag")


def without_last(count: int) -> Dataset:
    return Dataset.construct(log[back > count], item_features_df=tags, cat_item_features=["tag"])


def recall(known: Dataset, answers: pd.DataFrame) -> float:
    lists = model.recommend(answers["user_id"], known, k=10, filter_viewed=True, on_unsupported_targets="ignore")
    return 100 * len(answers.merge(lists, on=["user_id", "item_id"])) / len(answers)


def quiet_trainer() -> Trainer:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(accelerator="cpu", **quiet)


seed_everything(0)
training, model = without_last(2), SASRecModel(get_trainer_func=quiet_trainer, **settings)
curve, seconds, best = [], 0.0, 0
while seconds < most_seconds and len(curve) - best <= PATIENCE:
    started = time.process_time()
    model.fit_partial(training, EPOCHS_A_LOOK, EPOCHS_A_LOOK)
    seconds += time.process_time() - started
    curve.append({"epochs": EPOCHS_A_LOOK * (len(curve) + 1), "seconds": seconds})
    curve[-1]["validation"] = recall(training, log[back == 2])
    if curve[-1]["validation"] >= curve[best]["validation"]:
        best = len(curve) - 1
        curve[-1]["test"] = recall(without_last(1), log[back == 1])
    print(curve[-1], file=sys.stderr, flush=True)
print(json.dumps(curve[best] | {"seconds_in_all": seconds}))
