"""Building and running programs outside this process."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits"
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command, cwd=None, **env):
    """Return the output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def python(code, *args, **env):
    return run(sys.executable, "-c", code, *args, **env)


@dataclass
class Toolchain:
    """One installation of libtw, and a folder for what is built against it."""

    pkgconfig: Path
    c_flags: list[str]
    folder: Path

    @classmethod
    def of_wheel(cls, interpreter, folder):
        def config(*flags):
            return run(interpreter, "-m", "tw", "config", *flags, cwd=folder).strip()

        return cls(
            Path(config("--pkgconfigdir")), shlex.split(config("--cflags", "--libs")), folder
        )

    @property
    def go_env(self):
        """Go's cache doesn't notice PKG_CONFIG_PATH, so CGO_CFLAGS names it."""
        need("go", "pkg-config")
        digest = hashlib.sha256(bytes(self.pkgconfig))
        return {
            "PKG_CONFIG_PATH": str(self.pkgconfig),
            "CGO_CFLAGS": f"-O2 -Wall -Werror -DINSTALLATION_{digest.hexdigest()[:16]}",
            "GOFLAGS": "-buildvcs=false",
        }

    def c(self, source, *flags):
        program = self.folder / f"{source.stem}-c"
        run("cc", *STRICT_C, *flags, source, *self.c_flags, "-o", program)
        return program

    def c_without_leaks(self, source):
        """Return a command that runs the program, and fails if it ends with memory unreleased."""
        # Stacks are not searched, since a stale pointer there would hide a leak. A worker thread's
        # state would then look leaked, so no worker starts.
        options = ["LSAN_OPTIONS=use_stacks=0:use_registers=0", "TW_NUM_THREADS=1"]
        return ["env", *options, self.c(source, "-fsanitize=leak")]

    def go(self, package, *flags):
        program = self.folder / f"{package.name}-go"
        run("go", "build", *flags, "-o", program, ".", cwd=package, **self.go_env)
        return program


def assert_demo_is_right(*command):
    """Run a version of the demo, whose accuracy must be the one that torch gets."""
    import torch

    model, data = (torch.load(DIGITS / name) for name in ("model.pt", "held_out.pt"))
    x = data["images"].double()
    for layer, activation in [("hidden", torch.nn.functional.gelu), ("output", torch.clone)]:
        x = activation(x @ model[f"{layer}.weight"].double().T + model[f"{layer}.bias"])
    accuracy = (x.argmax(1) == data["labels"]).double().mean().item()
    assert accuracy > 0.9

    output = run(*command, DIGITS / "model.pt2", DIGITS / "held_out.pt", cwd="/")
    assert f"accuracy: {accuracy:.1%}" in output
    assert "images a second" in output
