"""Deciding which values are stored, and so end a kernel. The rest are computed where used.

A value is stored if it is a result, if it holds a sampler or a loop and feeds a sampler, or if
computing it again for each use would cost more than a pass over memory.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from gridwarp.graph.node import MOVES, SAMPLERS, Node, topological
from gridwarp.ir.storage import SMALL_AXIS
from gridwarp.ops.elementwise import cost_of

MOST_SAMPLERS = 16  # In one part of a kernel.

# Costs are in instructions an element.
_STORING_COST = 40
_SAMPLING_COST = 48
_LOADING_COST = 2
_MOST_PATHS = 32  # By which kernels reach one value. Each is a copy of its code.


class Survey:
    def __init__(self, outputs: Sequence[Node]) -> None:
        self.nodes = topological(outputs)
        self.stored = {*outputs}
        # Those of the stored values that a kernel may compute itself, if it does so only once.
        self.hoistable: set[Node] = set()
        self._holds: dict[Node, frozenset[str]] = {}
        self._costs: dict[Node, int] = {}
        self._decide()
        # Values that seemed costly for a sampler in them are cheap once that is stored.
        samplers = {node for node in self.stored if node.op in SAMPLERS}
        if samplers and self.hoistable:
            self.stored, self.hoistable = {*outputs, *samplers}, set()
            self._decide()

    def is_heavy(self, node: Node) -> bool:
        """Whether computing a value where it is used would take a sampler or a loop."""
        return node not in self.stored and bool(self._holds.get(node))

    def is_unrolled(self, reduce: Node) -> bool:
        """Unrolled, a reduction of `sample` becomes several samplers that its schedule runs."""
        (rows,) = reduce.inputs
        held = self._held_by([rows])
        if "resize" in held:
            return False
        return rows.shape[-1] <= (MOST_SAMPLERS if "sample" in held else SMALL_AXIS)

    def _decide(self) -> None:
        for node in self.nodes:
            self._weigh(node)
        self._store_what_is_repeated()

    def _held_by(self, nodes: Sequence[Node]) -> frozenset[str]:
        unstored = (n for n in nodes if n not in self.stored and n.unmoved() not in self.stored)
        return frozenset().union(*(self._holds[node] for node in unstored))

    def _weigh(self, node: Node) -> None:
        if node.op in ("input", "copy", "invert"):
            self.stored.add(node)
        if node.op in (*SAMPLERS, "invert"):
            self.stored.update(each.unmoved() for each in node.inputs if self._held_by([each]))
        costs = [0 if each in self.stored else self._costs[each] for each in node.inputs]
        held, cost = self._held_by(node.inputs), max(costs, default=0)
        if node.op in SAMPLERS:
            held, cost = frozenset([node.op]), _SAMPLING_COST
        elif node.op == "reduce":
            cost = (cost + _LOADING_COST) * node.inputs[0].shape[-1]
            held |= set() if self.is_unrolled(node) else {"loop"}
        elif node.op == "view" and node.size > node.inputs[0].size and cost > _STORING_COST / 2:
            cost = 0  # What it broadcasts will be stored or hoisted.
        elif node.op == "elementwise":
            others = len({each for each in node.inputs if each.op != "constant"}) - 1
            cost = cost_of(node.attribute) + sum(costs) + _LOADING_COST * max(others, 0)
        self._holds[node], self._costs[node] = held, min(cost, 1 << 20)

    def _store_what_is_repeated(self) -> None:
        """Follow every path from a kernel's result back to its inputs, counting elements."""
        paths: dict[Hashable, int] = {}  # Paths that move the index alike have one number.
        result_sizes: dict[int, int] = {}
        uses: dict[Node, dict[int, float]] = defaultdict(dict)

        def extended(path: int, step: Hashable, result_size: int) -> int:
            number = paths.setdefault((path, step), len(paths))
            result_sizes[number] = result_size
            return number

        for node in reversed(self.nodes):
            own = uses.pop(node, {})
            if node.inputs and node.op not in MOVES and own:
                repeated = (sum(own.values()) - node.size) * self._costs[node]
                passed = max(node.size, max(result_sizes[path] for path in own) / 2)
                if repeated > _STORING_COST * passed or len(own) > _MOST_PATHS:
                    if node not in self.stored and node.op not in SAMPLERS:
                        self.hoistable.add(node)
                    self.stored.add(node)
            if node in self.stored:
                own = {extended(-1, node, node.size): node.size}
            for place, (source, reads) in enumerate(_reads(node)):
                for path, count in own.items():
                    is_moved = node.op != "elementwise"
                    onward = extended(path, (node, place), result_sizes[path]) if is_moved else path
                    uses[source][onward] = count * reads


def _reads(node: Node) -> Iterator[tuple[Node, float]]:
    """Each input, and about how many of its elements are read for one of the node's."""
    for place, source in enumerate(node.inputs):
        share = source.size / max(node.size, 1)
        if node.op == "sample" and place == 0:
            yield source, node.attribute.rule.taps ** (node.rank - 2)
        elif node.op == "resize":
            yield source, max(1, 2 * share)
        else:
            yield source, 1 if node.op == "view" else share
