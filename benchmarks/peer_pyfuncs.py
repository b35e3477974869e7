"""The MLflow models that serving.py compares with: one that does nothing, and scikit-learn's default forest."""

from pathlib import Path
from typing import Any

import pandas as pd


class Nothing:
    def predict(self, data: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return pd.DataFrame({"prediction": [0.0] * len(data)})


class Forest:
    def predict(self, data: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from sklearn.ensemble import RandomForestClassifier

        x, labelled = data.filter(like="ndvi").to_numpy(), data["label_1"].notna().to_numpy()
        forest = RandomForestClassifier().fit(x[labelled], data["label_1"][labelled] == params["positive"])
        return pd.DataFrame({"probability": forest.predict_proba(x[~labelled])[:, 1]})


def _load_pyfunc(path: str) -> Nothing | Forest:
    return Forest() if Path(path).read_text() == "forest" else Nothing()
