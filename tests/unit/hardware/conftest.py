import fcntl
import os

import pytest
from hardware_cases import TINY

from twc.engines.rtl.build import simulator_of


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    """Built once for all of pytest's workers."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TWC_CACHE_DIR", str(folder / "rtl-cache"))
        with open(folder / "rtl.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            built = simulator_of(TINY, has_waves=False)
        yield built
