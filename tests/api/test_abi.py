"""The C ABI only grows. released_abi.txt is that of commit 4944513, as support/abi.py wrote it."""

from pathlib import Path

import pytest

import tw
from support import abi
from support.programs import ROOT, need, run

pytestmark = pytest.mark.builds

HEADER = """
#include <stddef.h>
#include <stdint.h>
#define TW_ABI_VERSION 3
#define TW_MAX_DIMS 64
typedef int32_t tw_status;
enum { TW_OK, TW_ERR_IO };
typedef struct tw_handle tw_handle;
typedef tw_status (*tw_visit_fn)(void *context);
typedef struct tw_value { int32_t kind; double real; float low, high; char text[8]; } tw_value;
typedef struct tw_options { size_t size; int32_t flags; } tw_options;
/* Later releases may append fields. */
typedef struct tw_report { size_t count; } tw_report;
tw_status tw_run(const tw_value *value, int32_t count);
"""


@pytest.fixture(autouse=True, scope="module")
def tools():
    need("cc", "nm", "readelf")


def test_the_released_abi_is_kept():
    released = abi.parse(Path(__file__).with_name("released_abi.txt").read_text())
    library = Path(tw.__file__).with_name("lib") / "libtw.so.0"
    current = abi.describe((ROOT / "include" / "tw.h").read_text(), library)
    assert abi.breaks(released, current) == []


def library_of(folder, function="tw_run", soname="libtw.so.0"):
    source, library = folder / "library.c", folder / "library.so"
    source.write_text(f"void {function}(void) {{}}")
    run("cc", "-shared", f"-Wl,-soname,{soname}", source, "-o", library)
    return library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return library_of(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def released(library):
    return abi.describe(HEADER, library)


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("TW_MAX_DIMS 64", "TW_MAX_DIMS 32", "TW_MAX_DIMS"),
        ("TW_OK, ", "TW_OK, TW_ERR_NEW, ", "TW_ERR_IO"),
        (", TW_ERR_IO", "", "TW_ERR_IO"),
        ("VERSION 3", "VERSION 2", "TW_ABI_VERSION"),
        ("TW_ERR_IO", "TW_ERR_IO, TW_ERR_NEW", "TW_ERR_NEW is new, so TW_ABI_VERSION"),
        ("int32_t tw_status", "int64_t tw_status", "tw_status"),
        ("typedef struct tw_handle tw_handle;", "", "tw_handle"),
        ("void *context", "void *context, int more", "tw_visit_fn"),
        ("low, high", "high, low", "tw_value.low"),
        ("double real", "int64_t real", "tw_value.real"),
        ("text[8]", "text[7]", "tw_value.text"),
        ("text[8];", "text[8]; void *more;", "struct tw_value"),
        ("int32_t kind;", "int32_t kind, more;", "tw_value.more is new, and lies inside"),
        ("struct tw_value {", "struct __attribute__((packed)) tw_value {", "struct tw_value"),
        ("size_t size;", "size_t size, more;", "tw_options.flags"),
        ("int32_t flags;", "int32_t flags, more;", "tw_options.more is new, and lies inside"),
        (" int32_t flags;", "", "struct tw_options"),
        ("int32_t count)", "int64_t count)", "tw_run()"),
        ("const tw_value *", "tw_value *", "tw_run()"),
        ("tw_status tw_run", "void tw_run", "tw_run()"),
        ("tw_run", "tw_go", "tw_run()"),
    ],
)
def test_each_kind_of_break_in_the_header_is_found(released, library, old, new, broken):
    found = abi.breaks(released, abi.describe(HEADER.replace(old, new), library))
    assert any(line.startswith(broken) for line in found), found


@pytest.mark.parametrize(
    ("change", "broken"),
    [({"function": "tw_go"}, "tw_run()"), ({"soname": "libtw.so.1"}, "soname")],
)
def test_each_kind_of_break_in_the_library_is_found(released, tmp_path, change, broken):
    (found,) = abi.breaks(released, abi.describe(HEADER, library_of(tmp_path, **change)))
    assert found.startswith(broken)


def test_additions_are_not_breaks(released, library):
    header = (
        HEADER.replace("VERSION 3", "VERSION 4")
        .replace("TW_ERR_IO", "TW_ERR_IO, TW_ERR_NEW")
        .replace("int32_t flags;", "int32_t flags; void *more;")
        .replace("size_t count;", "size_t count, more;")
        .replace("*value", "*renamed")
    )
    assert abi.breaks(released, abi.describe(header, library)) == []
