"""Builds the default model repository the first time that it is needed."""

import subprocess
import sys
from pathlib import Path

from segserve.errors import ModelError
from segserve.runtime.manifest import MANIFEST_FILE


def ensure_repository(repository: Path) -> None:
    """Export in a child process, so that torch never enters this one."""
    if (repository / MANIFEST_FILE).exists():
        return
    print(f"No models in {repository} yet: exporting them. This happens once.", file=sys.stderr)
    command = [sys.executable, "-m", "segserve", "export", "--models", str(repository)]
    if subprocess.run(command, stdout=2, check=False).returncode:
        raise ModelError(f"could not export the models to {repository}; the cause is printed above")
