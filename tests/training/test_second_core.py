import os

import pytest
import torch

from flowgauge.models.host import usable_cores
from flowgauge.training.second_core import meanwhile


@pytest.mark.skipif(usable_cores() < 2 or torch.cuda.is_available(), reason="needs two cores and no GPU")
@pytest.mark.parametrize("may_fork", [False, True])
def test_work_is_done_in_another_process_only_if_that_is_allowed(may_fork):
    threads = torch.get_num_threads()
    with meanwhile(lambda: (os.getpid(), bytes(1 << 20)), may_fork) as result:
        process, content = result()
    assert (process != os.getpid()) == may_fork
    assert len(content) == 1 << 20 and torch.get_num_threads() == threads


def test_work_whose_process_dies_is_done_again_and_its_errors_reach_the_caller():
    own = os.getpid()
    with meanwhile(lambda: "done" if os.getpid() == own else os._exit(9), True) as result:
        assert result() == "done"
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0, True) as result:
        result()
