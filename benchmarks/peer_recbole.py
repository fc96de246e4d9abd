"""Times RecBole on the atomic files in ./lastfm, which come already split. Runs in RecBole's own environment.

Arguments: a model, the work (epoch, rank or fit), and settings as JSON.
"""

import json
import sys
import time

started = time.process_time()

from recbole.config import Config  # noqa: E402
from recbole.data import create_dataset, data_preparation  # noqa: E402
from recbole.utils import get_model, get_trainer, init_seed  # noqa: E402

name, work, chosen = sys.argv[1:]
del sys.argv[1:]  # RecBole reads the command line too
settings = {
    "data_path": ".",
    "benchmark_filename": ["train", "validation", "test"],
    "load_col": {
        "inter": ["user_id", "item_id"],
        "kg": ["head_id", "relation_id", "tail_id"],
        "link": ["item_id", "entity_id"],
    },
    "eval_batch_size": 40_960 if work == "rank" else 4_096_000,
    "metrics": ["Recall"],
    "valid_metric": "Recall@10",
    "use_gpu": False,
    "show_progress": False,
} | json.loads(chosen)
imported = time.process_time()
config = Config(model=name, dataset="lastfm", config_dict=settings)
init_seed(0, True)
training, validation, test = data_preparation(config, create_dataset(config))
model = get_model(name)(config, training._dataset)
trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)

prepared, figures = time.process_time(), {"users": len(test.uid_list), "importing": imported - started}
if work == "epoch":
    epochs = 1 if name == "RippleNet" else 20
    for epoch in range(epochs):
        trainer._train_epoch(training, epoch)
    figures["seconds"] = (time.process_time() - prepared) / epochs
elif work == "rank":
    trainer.evaluate(test, load_best_model=False)
    figures["seconds"] = time.process_time() - prepared
else:
    curve = []
    trainer.fit(
        training, validation, callback_fn=lambda epoch, recall: curve.append((recall, time.process_time() - imported))
    )
    figures["seconds"] = time.process_time() - imported
    figures["validation"], figures["seconds_to_best"] = max(curve, key=lambda point: point[0])
    figures["epochs"] = len(trainer.train_loss_dict)
    trainer.evaluate(test)  # loads the best epoch
    dataset, users = training._dataset, training._dataset.inter_feat["user_id"].unique()
    scores = model.full_sort_predict({"user_id": users}).view(len(users), -1).detach()
    scores[:, 0] = float("-inf")  # padding
    scores[dataset.inter_matrix("csr")[users.numpy()].nonzero()] = float("-inf")
    lists = dataset.id2token("item_id", scores.topk(10).indices.numpy()).tolist()
    figures["lists"] = dict(zip(dataset.id2token("user_id", users.numpy()).tolist(), lists, strict=True))
print(json.dumps(figures))
