"""Builds the Go library into the wheel."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GoLibrary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not (Path(self.root).parent / "go.mod").exists():
            raise RuntimeError("goccl is built from the folder python/ inside a whole copy of the ccl repository")
        if not shutil.which("go"):
            raise RuntimeError("building goccl needs Go and a C compiler on PATH; a built wheel needs neither")
        self._folder = tempfile.TemporaryDirectory()
        # An editable install imports from the source folder.
        folder = Path(self.root, "src", "goccl") if version == "editable" else Path(self._folder.name)
        library = folder / "libgoccl.so"
        subprocess.run(
            ["go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-o", library, "./libgoccl"],
            cwd=self.root,
            env=os.environ | {"CGO_ENABLED": "1"},
            check=True,
        )
        if version != "editable":
            build_data["force_include"][str(library)] = "goccl/libgoccl.so"
            build_data["force_include"][str(Path(self.root).parent / "LICENSE")] = "goccl/LICENSE"
        # It is loaded with ctypes, and so fits any Python on this platform.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
