"""Makes the files of a release. ``make dist`` runs this package, and docs/install.md lists them."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command: str | Path) -> str:
    """Run a command, whose errors go to the terminal, and return what it printed."""
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
