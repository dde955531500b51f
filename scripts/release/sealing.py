"""Links libtw.a, its C++ runtime and zlib into one object, whose only global symbols are tw.h's.

A program then links libtw with a C compiler alone, and may have any C++ runtime or zlib of its own.
The unwinder stays outside, since a process must have only one, and every C compiler links it.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from release import output_of

# The runtime has a section for each function, and the script merges those that are used.
# The notes and .sframe are of kinds that older linkers don't know.
_SCRIPT = """
SECTIONS {
  .text 0 : { *(.text.unlikely .text.unlikely.*) *(.text .text.*) }
  .rodata 0 : { *(.rodata .rodata.*) }
  .eh_frame 0 : { KEEP(*(.eh_frame)) }
  .gcc_except_table 0 : { *(.gcc_except_table .gcc_except_table.*) }
  .data.rel.ro 0 : { *(.data.rel.ro .data.rel.ro.*) }
  .data 0 : { *(.data .data.*) }
  .bss 0 : { *(.bss .bss.*) }
  .tbss 0 : { *(.tbss .tbss.*) }
}
"""
_UNWANTED = (".note.gnu.property", ".note.stapsdt", ".stapsdt.base", ".sframe", ".comment")


@dataclass(frozen=True)
class Toolchain:
    """The tools that compiled libtw.a, by the start of their names, and the zlib to go with it."""

    prefix: str
    zlib: Path

    def run(self, tool: str, *arguments: str | Path) -> str:
        return output_of(self.prefix + tool, *arguments)

    def symbols(self, file: Path, kinds: str) -> list[str]:
        """Return the global symbols of these kinds, which are the letters that nm prints."""
        rows = map(str.split, self.run("nm", "--portability", "-g", "--quiet", file).splitlines())
        return sorted({row[0] for row in rows if len(row) > 1 and row[1] in kinds})


def seal(tools: Toolchain, archive: Path, output: Path) -> None:
    runtime = [tools.run("g++", f"-print-file-name={name}") for name in ("libstdc++.a", "libgcc.a")]
    interface = [name for name in tools.symbols(archive, "T") if name.startswith("tw_")]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script")
        script.write_text(_SCRIPT)

        def link(wanted: list[str]) -> None:
            # Sections that stayed in groups would be merged with the program's own of that name.
            options = ["-r", "--gc-sections", "--force-group-allocation", "-T", str(script)]
            options += [f"--undefined={name}" for name in wanted]
            inputs = ["--whole-archive", str(archive), "--no-whole-archive", *runtime]
            tools.run("ld", *options, *inputs, tools.zlib, "-o", output)

        # The runtime refers weakly to glibc's threads. A static program would leave those symbols
        # null, and the runtime would then skip its locks or crash, so they are made strong.
        link(interface)
        link(interface + [name for name in tools.symbols(output, "w") if "pthread" in name])

    # objcopy makes a symbol of the kind STB_GNU_UNIQUE local only after it has been made weak.
    weak = [f"--weaken-symbol={name}" for name in tools.symbols(output, "u")]
    tools.run("objcopy", *weak, *(f"--remove-section={name}" for name in _UNWANTED), output)
    tools.run("objcopy", "--wildcard", "--keep-global-symbol=tw_*", output)
    tools.run("objcopy", "--strip-unneeded", output)
