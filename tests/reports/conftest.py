import pytest


@pytest.fixture(scope="session")
def _script_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _keep_out_of_the_real_cache(_script_cache, monkeypatch):
    monkeypatch.setenv("STETHOS_CACHE", str(_script_cache))
