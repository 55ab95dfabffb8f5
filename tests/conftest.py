import os
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from jaxtyping import install_import_hook

# In the environment, so that the tests' subprocesses share them. The models are so small that
# compiling them well would take longer than running them badly.
os.environ["JAX_PLATFORMS"] = os.environ.get("LBSD_TEST_PLATFORM", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer has.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
if os.environ["JAX_PLATFORMS"] != "cpu":
    # Tests compare runs bit for bit, and a GPU otherwise adds up a gather's gradient in any order.
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the device.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # Golden tests call layers directly.
# Kept from run to run. JAX names each program by all that it was compiled from.
COMPILED = Path(__file__).parents[1] / ".pytest_cache/compiled"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(COMPILED))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")

import jax  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# Checks the shapes in the equations' annotations on every call.
with install_import_hook("lbsd_jax.core.losses.entropy", "beartype.beartype"):
    import lbsd_jax.core.losses.entropy  # noqa: F401

from tests import toy  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["LBSD_CACHE_DIR"] = str(shared / "cache")


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LBSD_TEST_DATA"):
        pytest.skip("LBSD_TEST_DATA does not name a folder of real data sets")
    return Path(os.environ["LBSD_TEST_DATA"])


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """A prepared `custom` data set, with its source files beside it. Tests must not change it."""
    return toy.prepare(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_run(toy_data, tmp_path_factory):
    """A finished LBSD run. Tests must not change it."""
    return toy.train(toy_data, tmp_path_factory.mktemp("run") / "run")


@pytest.fixture(scope="session")
def seeing_run(tmp_path_factory):
    """An LBSD run that has learned to see photographs, with its files beside it."""
    folder = tmp_path_factory.mktemp("photos")
    settings = {"students": "plain,plain", "epochs": 20, "learning_rate": 0.03, "dropout": False}
    return toy.train(toy.prepare_photos(folder), folder / "run", **settings)


@pytest.fixture
def lbsd(capsys):
    """Runs `lbsd` in this process, expects a status, and returns what it printed."""
    from lbsd_jax.cli.main import main

    return lambda *words, status=0: toy.outcome(capsys, main, words, status)


@pytest.fixture
def experiment(capsys):
    from experiments import FLAG_FILES
    from lbsd_jax.cli.experiment import main

    def run(name, *words, status=0):
        return toy.outcome(capsys, lambda argv: main(name, FLAG_FILES, argv), words, status)

    return run


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. CI installs it."""
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
