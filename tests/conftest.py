import os
from pathlib import Path

import hypothesis
import pytest
import torch

import backends

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RCNN_OPS_TEST_EXAMPLES", 30)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        help="run only the op tests, and on this back end: an instruction set, emulated or cuda",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend") or backends.DEFAULT
        if metafunc.definition.get_closest_marker("cuda_code"):
            names = [name for name in names if backends.is_cuda_code(name)]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("backend"):
        items[:] = [item for item in items if "backend" in item.fixturenames]


@pytest.fixture
def backend(request):
    with backends.use(request.param) as chosen:
        yield chosen


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def shared_data():
    """Public data sets, which are no part of the repository."""
    folder = Path(os.environ.get("RCNN_OPS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no public data sets: set RCNN_OPS_DATA (see docs/development.md)")
    return folder


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
