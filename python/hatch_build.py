"""The hooks with which hatchling finds the package's version and compiles its native parts."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

REPOSITORY = Path(__file__).resolve().parent.parent


def git(*arguments: str) -> str:
    """Returns the output of a git command, or "" if it fails."""
    if shutil.which("git") is None:
        return ""
    done = subprocess.run(["git", "-C", REPOSITORY, *arguments], capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def version() -> str:
    """Returns the commit's tag, or else Python's spelling of the pseudo-version that Go gives the commit."""
    head = git("log", "-1", "--format=%H %ct") if (REPOSITORY / ".git").exists() else ""
    if not head:
        return "0.0.0.dev0"
    commit, seconds = head.split()
    tags = git("tag", "--merged", "HEAD", "--sort=-version:refname").split()
    latest = next((tag for tag in tags if re.fullmatch(r"v\d+\.\d+\.\d+", tag)), None)
    dirty = bool(git("status", "--porcelain"))
    if latest is None:
        upcoming = "0.0.0"
    elif latest in git("tag", "--points-at", "HEAD").split():
        return latest[1:] + "+dirty" * dirty
    else:
        series, _, patch = latest[1:].rpartition(".")
        upcoming = f"{series}.{int(patch) + 1}"
    return f"{upcoming}.dev{time.strftime('%Y%m%d%H%M%S', time.gmtime(int(seconds)))}+{commit[:12]}" + ".dirty" * dirty


class VersionHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = version()


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel" or not (REPOSITORY / "go.mod").exists():
            sys.exit(
                "sluice-dma has no source distribution, because it is compiled from the whole repository. "
                "In a clone, run `pip install ./python` or `pip wheel ./python`."
            )
        if sys.platform != "linux" or shutil.which("go") is None:
            sys.exit("Building sluice-dma needs Linux, a C compiler, and the go command on PATH.")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
        self.stage = tempfile.TemporaryDirectory()
        if version == "editable":
            subprocess.run([REPOSITORY / "python/develop"], check=True)
            return
        native, licences = Path(self.stage.name, "native"), Path(self.stage.name, "licenses")
        subprocess.run([REPOSITORY / "python/develop", native], check=True)
        subprocess.run([REPOSITORY / "scripts/licences", licences], check=True)
        shutil.copy(REPOSITORY / "LICENSE", licences)
        build_data["force_include"][str(native)] = "sluice/_native"
        build_data["force_include"][str(licences)] = "sluice/licenses"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()
