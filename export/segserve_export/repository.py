"""Publishes releases. Graphs are built aside and moved in; replacing the manifest then makes them current."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from segserve.batch import console, track
from segserve.errors import BadInput, ModelError
from segserve.extras import needs_extra
from segserve.files import replacing
from segserve.runtime import parity
from segserve.runtime.manifest import HALF_GRAPH_FILE, MANIFEST_FILE, Manifest, ModelInfo, Release, Target, damaged_file
from segserve.runtime.triton.configs import write_configs
from segserve_export.build import build_unit
from segserve_export.checkpoints import source_name
from segserve_export.sources import PARTS, units_of

STAGING = ".staging"
DEFAULT = "default"  # in place of a checkpoint: the one that this version of segserve comes with


def export(
    repository: Path,
    sources: Mapping[str, str],
    target: Target | None = None,
    owis_config: Path | None = None,
    repair: bool = False,
    fill: bool = True,
) -> Release:
    """Export `sources` (part -> checkpoint) as a new release, which keeps the current one's other parts.

    Args:
        target: None keeps the repository's.
        repair: also build again each default part whose files are damaged.
        fill: add the default of each part that the repository lacks.
    """
    repository.mkdir(parents=True, exist_ok=True)
    with _lock(repository):
        manifest = Manifest.read(repository) if (repository / MANIFEST_FILE).exists() else Manifest()
        current = manifest.releases.get(manifest.current, {})
        wanted = {name: _default(name) if source == DEFAULT else source for name, source in sources.items()}
        for name, part in PARTS.items():
            lacking = fill and part.graphs[0] not in current and part.default
            if name not in wanted and (lacking or (repair and _is_damaged(repository, manifest, part.graphs))):
                wanted[name] = _source_to_repeat(name, current.get(part.graphs[0]))
        replaced = {graph for name in wanted for graph in PARTS[name].graphs}
        models = {name: info.model_copy(deep=True) for name, info in current.items() if name not in replaced}
        manifest.target = target or manifest.target
        number, staging = _next_number(repository, manifest), repository / STAGING
        shutil.rmtree(staging, ignore_errors=True)
        try:
            for name, source in track(wanted.items(), "Exporting") if wanted else ():
                console.print(f"{name}: {source}")
                for unit in units_of(name, source, owis_config):
                    models |= build_unit(unit, number, lambda graph: staging / graph)
            if manifest.target == "tensorrt":
                _add_half_precision(repository, models, number)
            if not models:
                raise BadInput("there is nothing to export")
            for folder in staging.iterdir() if staging.exists() else ():
                _move_in(folder, repository / folder.name / str(number))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        if models != current:
            manifest.releases[number], manifest.current = models, number
        _publish(repository, manifest)
    return Release(repository)


def activate(repository: Path, number: int) -> Release:
    """Make an earlier (or later) release the current one."""
    release = Release(repository, number)
    with _lock(repository):
        for name in release.models:
            release.verify(name)
        _publish(repository, Manifest.read(repository).model_copy(update={"current": number}))
    return Release(repository)


def _lock(repository: Path) -> FileLock:
    lock = FileLock(repository / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        console.print("Waiting for another export of this repository.")
    else:
        lock.release()
    return lock


def _publish(repository: Path, manifest: Manifest) -> None:
    write_configs(repository, manifest.releases[manifest.current], manifest.target)
    with replacing(repository / MANIFEST_FILE) as draft:
        draft.write_text(manifest.model_dump_json(indent=1))


def _next_number(repository: Path, manifest: Manifest) -> int:
    """Past any folder that a killed export left, too: we never write into a folder that exists."""
    folders = [
        int(path.name)
        for part in PARTS.values()
        for g in part.graphs
        for path in (repository / g).glob("[0-9]*")
        if path.name.isdecimal()
    ]
    return max([0, *manifest.releases, *folders]) + 1


def _move_in(folder: Path, place: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    place.parent.mkdir(exist_ok=True)
    folder.rename(place)


def _is_damaged(repository: Path, manifest: Manifest, graphs: tuple[str, ...]) -> bool:
    models = manifest.releases.get(manifest.current, {})
    present = [name for name in graphs if name in models]
    intact = all(not damaged_file(repository / name / str(models[name].version), models[name]) for name in present)
    return not intact or len({models[name].checkpoint for name in present}) > 1


def _default(name: str) -> str:
    if (default := PARTS[name].default) is None:
        raise BadInput("there is no default checkpoint", f"--{name}")
    return default


def _source_to_repeat(name: str, exported: ModelInfo | None) -> str:
    """The default checkpoint, unless that would silently replace one that the user chose."""
    default = PARTS[name].default
    if default is None or (exported and exported.source != source_name(default)):
        raise ModelError(f"{name} is damaged and did not come from the default: give its checkpoint with --{name}")
    return default


def _add_half_precision(repository: Path, models: dict[str, ModelInfo], number: int) -> None:
    with needs_extra("onnxruntime"):
        from segserve_export.half import add_half_graphs

    staging = repository / STAGING
    for unit in parity.units(name for name, info in models.items() if HALF_GRAPH_FILE not in info.files):
        console.print(f"FP16: {' + '.join(unit)}")
        for name in unit:
            if models[name].version != number:  # version folders never change, so it gets a new one
                shutil.copytree(
                    repository / name / str(models[name].version),
                    staging / name,
                    ignore=shutil.ignore_patterns("*.py", "__pycache__"),
                )
                models[name].version = number
        add_half_graphs({name: models[name] for name in unit}, lambda name: staging / name)
