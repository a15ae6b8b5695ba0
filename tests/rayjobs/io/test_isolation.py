import os
import signal
import time
from contextlib import closing

import pytest

from rayjobs.errors import BadInputError
from rayjobs.io.isolation import IsolatedProcess


@pytest.mark.parametrize(
    ("function", "argument", "status"),
    [(signal.raise_signal, signal.SIGSEGV, "crashed"), (os._exit, 7, "crashed"), (time.sleep, 60, "timeout")],
)
def test_the_process_outlives_a_crash_or_a_hang(function, argument, status):
    with closing(IsolatedProcess()) as process:
        assert list(process.run(range, 3, timeout_s=60)) == [0, 1, 2]
        with pytest.raises(BadInputError) as caught:
            list(process.run(function, argument, timeout_s=1))
        assert caught.value.status == status
        assert list(process.run(range, 2, timeout_s=60)) == [0, 1]
