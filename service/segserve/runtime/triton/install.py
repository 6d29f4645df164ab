"""Finds a Triton server, or installs NVIDIA's CPU build from the `nvidia-pytriton` wheel."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from segserve.errors import SegserveError
from segserve.settings import CACHE_FOLDER

WHEEL = "nvidia-pytriton==0.7.0"  # Triton 2.51 with the Python backend only
NEWEST_PYTHON = (3, 13)  # that its Python backend is built for


@dataclass(frozen=True)
class Server:
    program: Path
    backends: Path
    libraries: Path | None = None

    def has_backend(self, name: str) -> bool:
        return (self.backends / name).is_dir()


def find_server(program: Path | None) -> Server:
    """`program`, or `tritonserver` on the PATH as in NVIDIA's image, or else our own install."""
    if found := program or shutil.which("tritonserver"):
        path = Path(found).resolve()
        return Server(path, path.parent.parent / "backends")
    if sys.version_info[:2] > NEWEST_PYTHON:
        advice = "run this command from a Python 3.13 environment, or use the triton-cpu image (docs/deployment.md)"
        raise SegserveError(
            f"NVIDIA's CPU build of Triton does not support Python 3.{sys.version_info.minor}: {advice}"
        )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    folder = CACHE_FOLDER / f"{WHEEL.replace('==', '-')}-python{python}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.exists():  # asked before locking too, since an image's own install is read-only
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _install(folder, python)
    home = folder / "pytriton" / "tritonserver"
    return Server(home / "bin" / "tritonserver", home / "backends", folder / "nvidia_pytriton.libs")


def _install(folder: Path, python: str) -> None:
    """Unpacked, not installed: the wheel's own Python package would pull NumPy back to version 1."""
    print(f"Installing Triton from {WHEEL}. This happens once.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch, WHEEL]
        if subprocess.run(command, check=False).returncode:
            raise SegserveError(f"could not download {WHEEL}, which needs Linux and pip; or set SEGSERVE_TRITON_SERVER")
        unpacked = Path(scratch) / "unpacked"
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(unpacked)
        home = unpacked / "pytriton" / "tritonserver"
        stub = home / "python_backend_stubs" / python / "triton_python_backend_stub"
        for program in (home / "bin" / "tritonserver", Path(shutil.copy(stub, home / "backends" / "python"))):
            program.chmod(0o755)
        unpacked.rename(folder)
