"""The model as MLflow loads it. MLflow copies this file into every version, so it only hands over to Thawline."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class ThawlineModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        from thawline.serving import load_folder

        self.model = load_folder(Path(context.artifacts["bundle"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        answers = self.model.recommend(model_input, k=int((params or {}).get("k", 10)))
        return answers.select("user", "rank", "item", "score", "route").to_pandas()


set_model(ThawlineModel())
