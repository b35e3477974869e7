"""Opens a saved model."""

from timl_dist.errors import require
from timl_dist.inference.classifier import Classifier
from timl_dist.inference.model import Model
from timl_dist.inference.regressor import Regressor
from timl_dist.inference.saved import FACTORY_FILE, Saved


def open_model(saved: Saved, trust_code: bool = False) -> Model:
    require(
        trust_code or not saved.spec.blueprint.source,
        f"Loading this model runs the code in its {FACTORY_FILE}. To allow it, pass --trust-code or trust_code=True.",
    )
    return Regressor(saved) if saved.spec.table.target else Classifier(saved)
