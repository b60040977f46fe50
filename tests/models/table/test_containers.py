import numpy as np
import pytest

from flowgauge.models.table.containers import MatrixBuilder


@pytest.mark.parametrize("rows", [0, 1, 7, 8, 101])
def test_a_built_matrix_is_the_stacked_one(rows):
    columns = [*np.random.default_rng(0).normal(size=(rows, 3)).T, np.arange(rows)]
    builder = MatrixBuilder(rows)
    builder.extend(columns[:1])
    builder.extend(columns[1:])
    matrix = builder.build()
    assert matrix.flags.c_contiguous and np.array_equal(matrix, np.stack(columns, axis=1))
