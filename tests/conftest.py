import gc
import random
from collections import defaultdict
from tempfile import mkdtemp
from types import SimpleNamespace

import pytest


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=64, help="How many random kernels to test.")
    parser.addoption("--all-cases", action="store_true", help="Test all of each large table, not a sample.")
    parser.addoption("--first-draw", type=int, default=0, help="The seed of the first of them.")
    parser.addoption("--at-scale", action="store_true", help="Try the check of every kernel at 1e6 entries.")
    parser.addoption("--modules", type=int, default=12, help="How many random MLIR modules to test.")
    parser.addoption("--first-module", type=int, default=0, help="The seed of the first of them.")
    parser.addoption("--refresh-golden", action="store_true", help="Rewrite the golden loop nests.")


def pytest_collection_modifyitems(config, items):
    """Keeps a third of the cases of each test marked `sampled`, the same in every run."""
    if config.getoption("all_cases"):
        return
    tables = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            tables[item.originalname].append(item)
    dropped = {
        item
        for name, cases in tables.items()
        for item in random.Random(name).sample(cases, len(cases) * 2 // 3)
    }
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    """Scanning all the tests and libraries again and again would take a tenth of the run."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    if "module_seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_module", "modules"))
        metafunc.parametrize("module_seed", range(first, first + count))
    if metafunc.definition.path.name == "test_random_kernels.py" and "seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_draw", "draws"))
        # Each seed is drawn in two languages, so a run of the default length takes half as many.
        metafunc.parametrize("seed", range(first, first + (count if count > 200 else count // 2)))
    if "recurrence_seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_draw", "draws"))
        metafunc.parametrize("recurrence_seed", range(first, first + (count if count > 200 else count // 4)))
    if "program_seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_draw", "draws"))
        metafunc.parametrize("program_seed", range(first, first + count // 64))


@pytest.fixture(scope="session")
def private_folders(tmp_path_factory):
    """`mktemp` lists all the folders that it has made, which is slow for three in each test."""
    return tmp_path_factory.mktemp("private")


@pytest.fixture(autouse=True)
def private_cache(private_folders, monkeypatch):
    """No test reads the user's cache or installed weights, or reaches the collection's site."""
    for name in ("CACHE", "CONFIG", "MIRROR"):
        monkeypatch.setenv(f"AUTOTUNE_{name}", mkdtemp(dir=private_folders))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def plans(monkeypatch):
    """What is planned from now on, as in a new process."""
    from processes import forget

    from autotune.planning import planners

    found, planner_for = [], planners.planner_for

    def recorded(problem, choice, threads, calls, *others):
        found.append(SimpleNamespace(problem=problem, threads=threads, bound=calls > 1))
        return planner_for(problem, choice, threads, calls, *others)

    monkeypatch.setattr(planners, "planner_for", recorded)
    forget()
    return found


@pytest.fixture(scope="session")
def ordered(request, tmp_path_factory):
    """Runs the built MLIR plug-in on a module."""
    from mlir_modules import built_plugin

    return built_plugin(tmp_path_factory.mktemp("plugin"), request.config.cache.mkdir("plugins"))
