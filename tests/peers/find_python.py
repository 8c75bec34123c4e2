"""Prints a Python of the given version: one of pyenv's, or else the version, for uv to find or fetch."""

import os
import sys
from pathlib import Path

versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
print(next(versions.glob(f"{sys.argv[1]}.*/bin/python"), sys.argv[1]))
