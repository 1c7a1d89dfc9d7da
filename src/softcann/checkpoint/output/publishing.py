"""Moves a finished conversion into place."""

import os
import shutil
import stat
from pathlib import Path

from softcann.checkpoint.output.permissions import copy_permissions
from softcann.checkpoint.output.staging import StagingArea, discard
from softcann.checkpoint.plan import ConversionPlan
from softcann.checkpoint.source.model import Checkpoint


def publish(stage: StagingArea, checkpoint: Checkpoint, plan: ConversionPlan, destination: Path) -> None:
    """Sets the output's permissions and renames it to `destination`. Any old output is deleted last."""
    if checkpoint.is_folder:
        output = stage.files
        names = {place for file in plan.files for place in (Path(file.name), *Path(file.name).parents)}
    else:
        output, names = stage.files / checkpoint.path.name, {Path()}
    allowed_mode = stage.default_mode
    origins = {Path(file.name): Path(file.origin) for file in plan.files if file.origin}
    for name in names:
        copy_permissions(
            checkpoint.path / origins.get(name, name), output / name, destination / name, allowed_mode
        )
    replaced = stage.folder / "replaced"
    if destination.is_dir():
        shutil.rmtree(replaced, ignore_errors=True)
        destination.rename(replaced)
    try:
        output.replace(destination)
    except BaseException:
        if replaced.exists() and not destination.exists():
            replaced.rename(destination)
        raise
    discard(stage)


def write_report(path: Path, data: bytes, is_public: bool) -> None:
    """Writes the report. It names every tensor, so that of a private model is private too."""
    mode = 0o666 if is_public else stat.S_IRUSR | stat.S_IWUSR
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
