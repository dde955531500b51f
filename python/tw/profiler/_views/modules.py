"""Time by nn.Module, as a tree."""

import numpy as np

from tw.profiler import _names
from tw.profiler._links import Linked, matching
from tw.profiler._nesting import Forest, paths, subtree_sums, sums_by, take
from tw.profiler._tables import Table, us
from tw.profiler._trace import Array, Kind


def _backward(linked: Linked, calls: Forest) -> tuple[Array, Array, Array]:
    """For each node of autograd: the call of a module that made it, and its two times."""
    trace = linked.trace
    arrows = trace.rows(Kind.BACKWARD)
    module = calls.holding(matching(trace, arrows, trace.rows(Kind.FORWARD)))
    # The engine's range also holds the sums of gradients. Old traces have only the node's own.
    engine = trace.named(linked.operators.rows, _names.BACKWARD_NODE)
    nodes = Forest(trace, engine) if len(engine) else linked.operators
    node, first = np.unique(nodes.holding(arrows), return_index=True)
    module, node = module[first][node >= 0], node[node >= 0]
    # Only the first pass over a graph has arrows. In later ones, a node is known by its number.
    number = trace.origin[nodes.rows]
    made_by = np.full(number.max(initial=-1) + 2, -1)
    made_by[number[node]] = module
    again = np.setdiff1d(np.flatnonzero((number >= 0) & (made_by[number] >= 0)), node)
    module, node = np.append(module, made_by[number[again]]), np.append(node, again)
    own, total = linked.device_times(nodes)
    if len(engine):  # under checkpointing, nodes run others, which have modules of their own
        return module, nodes.self_times()[node], own[node]
    return module, trace.duration(nodes.rows[node]), total[node]


def modules(linked: Linked) -> Table:
    """Rows come in the order of a walk down the tree, with siblings in order of first call."""
    trace = linked.trace
    calls = Forest(trace, trace.rows(Kind.MODULE))
    if not len(calls.rows):
        return {}
    path, above, name = paths(calls.parent, trace.name[calls.rows])

    def own(nodes: Array, values: Array | None) -> Array:
        return sums_by(take(path, nodes), values, len(above))

    every = np.arange(len(path))
    caller = calls.holding(linked.operators.rows)
    direct = caller[caller != take(caller, linked.operators.parent)]  # not through an operator
    self_device = own(calls.holding(linked.launch), linked.duration)
    made_by, *backward = _backward(linked, calls)
    unlinked = 0 if len(made_by) else np.nan
    backward_host, backward_device = (
        us(subtree_sums(above, own(made_by, times)) + unlinked) for times in backward
    )
    figures = {
        "calls": own(every, None).tolist(),
        "operators": subtree_sums(above, own(direct, None)).tolist(),
        "device_us": us(subtree_sums(above, self_device)),
        "self_device_us": us(self_device),
        "host_us": us(own(every, trace.duration(calls.rows))),
        "self_host_us": us(own(every, calls.self_times())),
        "backward_device_us": backward_device,
        "backward_host_us": backward_host,
    }

    first_call = np.full(len(above), trace.end.max())
    np.minimum.at(first_call, path, trace.start[calls.rows])
    labels = [_names.MODULE.sub("", trace.names[number]) for number in name.tolist()]
    chains: list[tuple[tuple[int, int], ...]] = []
    for node, (parent, start) in enumerate(zip(above.tolist(), first_call.tolist(), strict=True)):
        chains.append((*(chains[parent] if parent >= 0 else ()), (start, node)))
    order = sorted(range(len(chains)), key=chains.__getitem__)
    places: Table = {
        "name": [labels[node] for node in order],
        "path": ["/".join(labels[each] for _, each in chains[node]) for node in order],
        "depth": [len(chains[node]) - 1 for node in order],
    }
    return places | {column: [values[n] for n in order] for column, values in figures.items()}
