import gc
import os
import secrets
import shutil
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests.deployed import new_world

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # a worker holds every test and library, and the default would walk them again and again


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long matrices")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores that this process may use, since a worker often waits for a node or a kernel.

    Dask counts them under the process's affinity and its container's quota. xdist counts the machine's.
    """
    from dask.system import cpu_count

    return int(os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS", cpu_count() + 1))


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        del os.environ[name]  # no test, and no notebook that one runs, may spend the user's key
    config.addinivalue_line("markers", "full: part of a long matrix, run only with --full")
    config.addinivalue_line("markers", "needs(*programs, module=None): skipped where one is missing; in CI, a failure")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_collection_finish():
    gc.freeze()  # the modules that are loaded by now live until the end


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        missing = [program for program in mark.args if not shutil.which(program)]
        if (module := mark.kwargs.get("module")) and not find_spec(module):
            missing.append(module)
        if missing:
            pytest.skip(f"needs {', '.join(missing)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DMAS_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_default_state(tmp_path_factory):
    """Each test has a default state folder of its own, which does not exist yet."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DMAS_STATE", str(tmp_path_factory.getbasetemp() / "states" / secrets.token_hex(4)))
        yield


@pytest.fixture(autouse=True, scope="session")
def _shared_default_state(tmp_path_factory):
    """Fixtures that outlast a test must not touch the user's keys either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DMAS_STATE", str(tmp_path_factory.mktemp("states", numbered=False) / "shared"))
        yield


@pytest.fixture
async def world():
    async with await new_world() as world:
        yield world


@pytest.fixture
async def shout(world):
    return await world.add_service("shout", lambda request: request.text.upper(), description="Shouts", fee=1_000)


@pytest.fixture
async def alice(world):
    return await world.add_proxy("alice")
