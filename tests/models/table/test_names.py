import pytest

from flowgauge import InputError
from flowgauge.models.table import names


def test_names_in_another_case_are_each_folded_once_or_twice(monkeypatch):
    folded = []
    monkeypatch.setattr(names, "fold", lambda text: folded.append(text) or text.lower())
    wanted = [f"column_{index}" for index in range(2000)]
    assert names.find_names(wanted, [name.upper() for name in wanted][::-1]) == list(range(2000))[::-1]
    assert len(folded) == 2 * len(wanted)


def test_a_label_that_is_a_columns_own_stands_for_no_other():
    with pytest.raises(InputError, match="'size' is absent"):
        names.find_names(["size", "Size"], ["Size"], taken={"size", "Size"})
