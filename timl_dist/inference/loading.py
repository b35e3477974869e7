"""Opens a saved model."""

from timl_dist.data.files import Location
from timl_dist.inference.classifier import Classifier
from timl_dist.inference.model import Model
from timl_dist.inference.regressor import Regressor
from timl_dist.inference.saved import Saved


def load_model(folder: Location) -> Model:
    saved = Saved.read(folder)
    return Regressor(saved) if saved.spec.table.target else Classifier(saved)
