"""Describes libtw's C ABI as lines of text, and finds the breaks between two descriptions.

At a release, record the ABI of the header and the library that are being shipped:

    python tests/support/abi.py include/tw.h PATH/TO/libtw.so.0 > tests/api/released_abi.txt

Types are compared as the header spells them, without the names of parameters. The C compiler works
out each size, offset and constant. Those are the same on all of libtw's targets, which are LP64.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pycparser import CParser, c_ast, c_generator

VERSION = "TW_ABI_VERSION"


def _output(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _descendants(node):
    yield node
    for child in node:
        yield from _descendants(child)


def _spelling(node):
    for part in _descendants(node):
        if isinstance(part, c_ast.TypeDecl):
            part.declname = None
    return c_generator.CGenerator().visit(c_ast.Typename(None, [], None, node)).strip()


def _may_grow(struct, header):
    """An options struct may grow, and so may a struct whose comment in the header says so."""
    promise = rf"may[\s*]+append[\s*]+fields\.\s*\*/\s*typedef struct {struct.name}\b"
    return struct.decls[0].name == "size" or re.search(promise, header)


def _facts(header):
    """Yield the arguments of a printf() for each fact about the header."""
    own = re.sub(r"#include .*", "", header)
    for macro in re.findall(r"#define (TW_\w+) \S", _output("cc", "-E", "-dM", "-", text=own)):
        if macro not in ("TW_API", "TW_VERSION_STRING"):
            yield f"{macro}: %lld", f"(long long){macro}"
    code = _output("cc", "-E", "-P", "-D__attribute__(x)=", "-", text=own)
    standard = "".join(f"typedef int {name};" for name in set(re.findall(r"\b\w+_t\b", code)))
    for top in CParser().parse(standard + code).ext:
        for node in _descendants(top):
            if isinstance(node, c_ast.Enumerator):
                yield f"{node.name}: %lld", f"(long long){node.name}"
            elif isinstance(node, c_ast.Struct) and node.decls:
                tag = f"struct {node.name}"
                size = "%zu bytes or more" if _may_grow(node, header) else "%zu bytes"
                yield f"{tag}: {size}, aligned to %zu", f"sizeof({tag})", f"_Alignof({tag})"
                for field in node.decls:
                    yield (
                        f"{node.name}.{field.name}: {_spelling(field.type)} at %zu",
                        f"offsetof({tag}, {field.name})",
                    )
                break
        else:
            if (getattr(top, "name", None) or "").startswith("tw_"):
                suffix = "" if isinstance(top, c_ast.Typedef) else "()"
                yield (f"{top.name}{suffix}: {_spelling(top.type)}",)


def parse(record):
    return dict(line.split(": ", 1) for line in record.splitlines())


def describe(header, library):
    """Return what a program that is built against this header and library may rely on."""
    calls = "".join(
        "printf(" + ", ".join([f'"{text}\\n"', *values]) + ");" for text, *values in _facts(header)
    )
    with tempfile.TemporaryDirectory() as folder:
        source = f"{header}\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{{calls}}}"
        _output("cc", "-xc", "-", "-o", f"{folder}/describe", text=source)
        facts = parse(_output(f"{folder}/describe"))
    exported = _output("nm", "-D", "--defined-only", "-j", library).split()
    for name in facts:
        if name.endswith("()") and name[:-2] not in exported:
            facts[name] = "not exported"
    soname = re.search(r"soname: \[(.*)\]", _output("readelf", "-d", library))
    return {"soname": soname and soname[1]} | facts


def _size(description):
    return int(description.split()[0])


def _keeps(name, released, current):
    if name == VERSION:
        return int(current) >= int(released)
    if "or more" in released:
        return _size(current) >= _size(released) and current.split()[1:] == released.split()[1:]
    return current.replace(" or more", "") == released


def breaks(released, current):
    """Return a line for each way in which `current` fails a program built against `released`."""
    found = [
        f"{name} was `{was}`, and is " + (f"`{current[name]}`" if name in current else "gone")
        for name, was in released.items()
        if name not in current or not _keeps(name, was, current[name])
    ]
    added = [name for name in current if name not in released]
    for name in added:
        # Programs leave padding undefined, so a new field may not lie there.
        struct = released.get("struct " + name.partition(".")[0])
        if "." in name and struct and int(current[name].split()[-1]) < _size(struct):
            found.append(f"{name} is new, and lies inside the released struct")
    if added and current.get(VERSION) == released[VERSION]:
        found.append(f"{added[0]} is new, so {VERSION} must go up")
    return found


if __name__ == "__main__":
    header_path, library_path = sys.argv[1:]
    for name, description in describe(Path(header_path).read_text(), library_path).items():
        print(f"{name}: {description}")
