"""The photos that a command is given, and the names of what it writes for them."""

import hashlib
import os
from collections import Counter
from pathlib import Path

from segserve.errors import BadInput
from segserve.files import find_photos

OVERLAY_SIDE = 2048
JOURNAL = ".segserve-journal"


def find_sources(sources: list[Path], out: Path) -> tuple[Path, list[Path]]:
    """The photos, and the folder that holds them all. Our own pictures from an earlier run are not photos."""
    sources = [source.resolve() if source.is_dir() else source.parent.resolve() / source.name for source in sources]
    ours = [out.resolve() / "overlays", out.resolve() / "cutouts"]
    found = [path for source in sources for path in (find_photos(source) if source.is_dir() else [source])]
    paths = [path for path in dict.fromkeys(found) if not any(map(path.is_relative_to, ours))]
    if not paths:
        raise BadInput(f"there are no photos in {', '.join(map(str, sources))}")
    return Path(os.path.commonpath([source if source.is_dir() else source.parent for source in sources])), paths


def distinct(names: list[Path]) -> list[Path]:
    """Names without their suffix, unless two would then be the same, even on a disk that ignores case."""
    counts = Counter(str(name.with_suffix("")).casefold() for name in names)
    return [
        name.with_suffix("")
        if counts[str(name.with_suffix("")).casefold()] == 1
        else name.with_name(f"{name.name}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}")
        for name in names
    ]
