"""Real weights and real servers, shared by the whole run."""

import hashlib
import os
import shutil
import sys
from ctypes.util import find_library
from pathlib import Path

import httpx
import pytest
import skimage.data
from benchmarks.processes import Gateway, Triton
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import sync_playwright

from segserve import Segmenter
from segserve.settings import CACHE_FOLDER
from support import ROOT, SHARED, encode, need, need_triton

SERVERS = {"embedded", "triton", "gateway", "segmenter", "small"}  # fixtures
HAS_OPENGL = sys.platform != "linux" or "DISPLAY" in os.environ or any(map(find_library, ("OSMesa", "EGL")))

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # or torch's threads wait for each other, and take the other worker's core
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would skip.")
    parser.addoption("--models", type=Path, help="Test this model repository, in place of a fresh default export.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all tests of the shared servers. The other starts with those that need no export."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("served" if SERVERS & set(item.fixturenames) else "alone"))
    items.sort(key=lambda item: bool({"models", *SERVERS} & set(item.fixturenames)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Would skip: {report.longrepr[2]}"
    return report


def pytest_make_collect_report(collector):
    """Without OpenGL, MuJoCo may fail as it is imported, so a file that renders scenes skips as a whole."""
    if HAS_OPENGL or not isinstance(collector, pytest.Module) or collector.config.getoption("--no-skips"):
        return None
    if "segserve_training.scenes" not in collector.path.read_text():
        return None
    reason = "needs OpenGL, such as Debian's libosmesa6, which .ci/run installs"
    return pytest.CollectReport(collector.nodeid, "skipped", (str(collector.path), 1, reason), [])


@pytest.fixture(scope="session")
def data() -> Path:
    if not SHARED.is_dir():
        pytest.skip("needs the sample data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def models(pytestconfig) -> Path:
    """The default repository, exported again whenever the export code or the shipped weights change."""
    if ready := pytestconfig.getoption("--models"):
        return ready
    files = sorted(path for path in (ROOT / "export").rglob("*") if path.suffix in (".py", ".safetensors"))
    folder = CACHE_FOLDER / "test-models" / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    with FileLock(CACHE_FOLDER / "test-models.lock"):
        if not (folder / "manifest.json").exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            with Gateway(models=folder) as first_start:
                assert "exporting" in first_start.log
    return folder


@pytest.fixture(scope="session")
def embedded(models):
    with Gateway(models=models) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def triton(models):
    need_triton()
    with Triton(models=models) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def through_triton(triton):
    with Gateway(triton=triton.address) as gateway:
        yield gateway


@pytest.fixture(scope="session", params=["embedded", "through_triton"])
def gateway(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def http(gateway):
    with httpx.Client(base_url=gateway.url, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def segmenter(models):
    with Segmenter(models=models) as local:
        yield local


@pytest.fixture(scope="module")
def browser():
    """Chromium. Playwright runs an event loop in this thread, so it must stop before other tests call asyncio.run."""
    need("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as chromium,
    ):
        yield chromium


@pytest.fixture(scope="session")
def coffee() -> bytes:
    """600 x 400; the cup is at about [172, 18, 410, 305]."""
    return encode(skimage.data.coffee())
