"""Starts Triton on a private view of one release, so that a later export cannot change a running server."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from segserve.errors import BadInput, ModelError
from segserve.runtime.manifest import MANIFEST_FILE, Manifest, Release, Target
from segserve.runtime.triton.configs import PLAN_FILE, needs_plan, served_graphs, write_configs
from segserve.runtime.triton.install import find_server
from segserve.runtime.triton.plans import Builder, first_gpu
from segserve.runtime.triton.wire import COMPOSITE
from segserve.settings import Settings

EXIT_TIMEOUT_S = 20
CUDA_POOL_HEADROOM_MB = 512
UNUSED_CALLS = "shared-memory,trace,logging"  # they change the server, so they get a key that nobody is told


def run_triton(
    settings: Settings,
    host: str,
    port: int,
    metrics_port: int | None,
    target: Target | None,
    bls: bool,
    plans: Path,
    cuda_graphs: bool,
) -> int:
    """Run until Triton exits, and return its status. Without the backend for the repository's target, use Python's."""
    server, release = find_server(settings.triton_server), Release(settings.models, settings.release)
    target = target or (release.target if server.has_backend(release.target) else "python")
    if not server.has_backend(target):
        raise ModelError(f"{server.program} has no {target} backend; NVIDIA's container image has (docs/deployment.md)")
    if cuda_graphs and target != "tensorrt":
        raise BadInput(f"needs the tensorrt target, not {target}", "--cuda-graphs")
    with tempfile.TemporaryDirectory(prefix="segserve-triton-") as view:
        make_view(Path(view), release, target, plans)
        write_configs(Path(view), release.models, target, bls, cuda_graphs)
        # Triton loads every model of its repository. It could be given a list, but only in the control mode in which
        # any caller may upload a model, and so run code.
        (served := Path(view, "served")).mkdir()
        for name in [COMPOSITE] if target == "python" and not bls else [*served_graphs(release.models), COMPOSITE]:
            (served / name).symlink_to(Path(view, name))
        command = [
            *(
                ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
            ),  # ends with us, even if we are killed
            str(server.program),
            f"--model-repository={served}",
            f"--backend-directory={server.backends}",
            "--model-control-mode=none",
            f"--grpc-restricted-protocol={UNUSED_CALLS}:key={secrets.token_hex()}",
            "--disable-auto-complete-config",
            "--allow-http=false",
            f"--grpc-address=[{host}]" if ":" in host else f"--grpc-address={host}",
            f"--grpc-port={port}",
            *(
                [f"--metrics-address={'ipv6:' * (':' in host)}{host}", f"--metrics-port={metrics_port}"]
                if metrics_port
                else ["--allow-metrics=false"]
            ),
            f"--exit-timeout-secs={EXIT_TIMEOUT_S}",
        ]
        if target != "python":  # cached embeddings live in this pool
            command.append(f"--cuda-memory-pool-byte-size=0:{(settings.cache_mb + CUDA_POOL_HEADROOM_MB) << 20}")
        if cuda_graphs:  # a recording fails if another model uses the GPU meanwhile
            command.append("--model-load-thread-count=1")
        # The Python backend takes its packages from the first Python on the PATH, and needs that Python's library.
        environment = os.environ | {
            "PATH": _prepend("PATH", Path(sys.executable).parent),
            "LD_LIBRARY_PATH": _prepend("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR"), server.libraries),
            # Triton would load each graph on every GPU, but the plans and the pool are those of the first.
            "CUDA_VISIBLE_DEVICES": first_gpu(),
        }
        with subprocess.Popen(command, env=environment, start_new_session=True) as triton:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: triton.terminate())
            return triton.wait()


def make_view(view: Path, release: Release, target: Target, plans: Path) -> None:
    """A model repository of links to the release's files, with any plans that `target` needs."""
    builder = Builder.find() if target == "tensorrt" else None
    if target == "tensorrt" and builder is None:
        raise ModelError("the tensorrt target needs a GPU and `trtexec` to build its plans; try --target python")
    for name, info in release.models.items():
        release.verify(name)
        folder = view / name / str(info.version)
        folder.mkdir(parents=True)
        for file in info.files:
            (folder / file).symlink_to(release.folder(name) / file)
        if builder and needs_plan(info, target):
            (folder / PLAN_FILE).symlink_to(builder.plan(release, name, plans))
    manifest = Manifest(target=target, current=release.number, releases={release.number: release.models})
    (view / MANIFEST_FILE).write_text(manifest.model_dump_json())


def _prepend(variable: str, *folders: Path | str | None) -> str:
    return os.pathsep.join(str(folder) for folder in (*folders, os.environ.get(variable)) if folder)
