import numpy as np
import pytest
import torch

import timl_dist as timl
from tests.tables import all_values


def test_a_dataset_and_its_arrays_give_one_store():
    x, y = torch.arange(24.0).view(4, 3, 2), torch.tensor([7, 3, 7, 3])
    store = timl.import_arrays(torch.utils.data.TensorDataset(x, y), "a")
    assert store.manifest.fingerprint == timl.import_arrays(timl.Arrays(x.numpy(), y.numpy()), "b").manifest.fingerprint
    np.testing.assert_array_equal(all_values(store), x.flatten(1))
    assert (store.schema.shape, list(store.index["label"])) == ((3, 2), ["7", "3", "7", "3"])


def test_metadata_gets_its_role_from_its_name_and_type():
    schema = timl.import_arrays(
        [(np.ones(2), 0.5, {"task": 1, "Soil": "clay", "plot": 3, "height": 2.5})], "store"
    ).schema
    assert (schema.target, schema.task, schema.groups, schema.numbers) == ("y", "task", ("soil", "plot"), ("height",))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no samples"),
        ([(np.ones(2), 0), (np.ones(3), 1)], "one shape"),
        (timl.Arrays([[1, 2], [3, np.nan]], [0, 1]), "sample 1 .* not finite"),
        (timl.Arrays(np.ones((3, 2)), [0, 1]), "2 values for 3 samples"),
        (timl.Arrays(np.ones((2, 2)), [0.5, 1]), "needs the metadata 'task'"),
        (timl.Arrays(np.ones((2, 2)), ["a", ""]), "row 1 has no 'y'"),
    ],
)
def test_a_mistake_is_named(data, message):
    with pytest.raises(timl.InputError, match=message):
        timl.import_arrays(data, "store")
