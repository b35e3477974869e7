"""Opens a saved model."""

from timl_dist.errors import require
from timl_dist.inference.classifier import Classifier
from timl_dist.inference.model import Model
from timl_dist.inference.regressor import Regressor
from timl_dist.inference.saved import FACTORY_FILE, Saved
from timl_dist.learners.episode import require_device


def open_model(saved: Saved, trust_code: bool = False, device: str = "cpu") -> Model:
    require_device(device)
    saved.require_row_independence()
    require(
        trust_code or not saved.spec.blueprint.source,
        f"Loading this model runs the code in its {FACTORY_FILE}. To allow it, pass --trust-code or trust_code=True.",
    )
    return unchecked_model(saved, device)


def unchecked_model(saved: Saved, device: str = "cpu") -> Model:
    """For an experiment, which has run the model's code already, and may use batch statistics."""
    return (Regressor if saved.spec.table.target else Classifier)(saved, device=device)
