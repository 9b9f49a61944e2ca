import pytest


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TWC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def every_thread_asked_for():
    """So that a test of three or eight threads is one on a small machine too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("twc.engines.native.engine.available_cores", lambda: 1024)
        yield
