import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _report_script(tmp_path_factory):
    """Bundling the charts' script takes a second, so every test's cache starts with it."""
    from stethos.reports.html import _vega

    folder = tmp_path_factory.mktemp("scripts")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STETHOS_CACHE", str(folder))
        _vega()
    return folder / "scripts"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch, _report_script):
    """Each test has a cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    (folder / "scripts").mkdir()
    for script in _report_script.iterdir():
        (folder / "scripts" / script.name).hardlink_to(script)
    monkeypatch.setenv("STETHOS_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def jobs(tmp_path_factory, _report_script):
    from jobs import Jobs

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STETHOS_CACHE", str(_report_script.parent))
        return Jobs(tmp_path_factory.mktemp("jobs"))
