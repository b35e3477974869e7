import warnings

import pytest

from timl_dist.data import cells
from timl_dist.data.spelling import Spelling


def test_guessing_a_date_format_silences_no_warning_but_its_own(monkeypatch):
    """Filters are the whole process's, so they would also hide what the caller's other threads raise meanwhile."""
    assert cells.times(["25/03/2021"], Spelling()) == ["2021-03-25"]  # any warning is an error here
    monkeypatch.setattr(cells, "guess_datetime_format", lambda *_: warnings.warn("Parsing dates in mine", stacklevel=1))
    with pytest.raises(UserWarning, match="mine"):
        cells.times(["2021-03-25"], Spelling())
