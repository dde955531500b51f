"""What turns a C or Go fragment of the docs into a program."""

from support.programs import DIGITS, ROOT

C_PROGRAM = "#include <stdio.h>\n#include <tw.h>\nint main(void) {\n%s}\n"
GO_PROGRAM = 'package main\nimport ("fmt"; "libtw.invalid/tw")\nfunc main() {\n%s}\n'
GO_MODULE = (DIGITS / "go" / "go.mod").read_text().replace("../../..", str(ROOT))
