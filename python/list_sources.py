"""Print the files of a package, for meson, whose install_subdir would take bytecode too."""

import sys
from pathlib import Path

package = Path(sys.argv[1])
for path in sorted(package.rglob("*")):
    if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith("."):
        print(path.relative_to(package.parent))
