"""The front end: runs a kernel's Python once, on stand-ins for its values, and records a program.

`values`, `memory` and `instructions` are what an author calls. `rewrite` turns Python's own
statements into calls of `control`. All of them append to the `trace`, which `simplify` then tidies.
`tw.kernels` gathers the public names of these modules for users.
"""
