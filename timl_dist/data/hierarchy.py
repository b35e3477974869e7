"""Relations between classes, as a directed acyclic graph from parents to children."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import networkx as nx

from timl_dist.data import cells
from timl_dist.errors import InputError, listing, require

Edge = tuple[str, str]
MAX_EDGES_KEPT_WHOLE = 5000


class Hierarchy:
    def __init__(self, edges: Iterable[Edge]) -> None:
        self.graph = nx.DiGraph(list(edges))
        if not nx.is_directed_acyclic_graph(self.graph):
            raise InputError(f"the hierarchy has a cycle through {listing(a for a, _ in nx.find_cycle(self.graph))}.")

    def above(self, classes: Sequence[str]) -> list[Edge]:
        """The edges for a store to keep, with the classes spelled as the store does.

        A small hierarchy is kept whole, so that a class that training never saw still has its group.
        """
        require(classes, "A hierarchy relates classes, so it needs --label.")
        nodes = list(self.graph)
        found = {nodes[at]: name for name, at in zip(classes, cells.positions(classes, nodes), strict=True) if at >= 0}
        require(found, f"The hierarchy names none of the classes {listing(classes, 4)}, but {listing(nodes, 4)}.")
        graph = self.graph
        if graph.number_of_edges() > MAX_EDGES_KEPT_WHOLE:
            graph = graph.subgraph(set(found).union(*(nx.ancestors(graph, node) for node in found)))
        return sorted((found.get(parent, parent), found.get(child, child)) for parent, child in graph.edges)

    def qualifying(self, classes: Iterable[str], sizes: tuple[int, int]) -> dict[str, set[str]]:
        """Each node that has from sizes[0] to sizes[1] of the classes below it, and those classes."""
        below = defaultdict(set)
        for name in classes:
            for node in nx.ancestors(self.graph, name) if name in self.graph else ():
                below[node].add(name)
        return {node: members for node, members in below.items() if sizes[0] <= len(members) <= sizes[1]}

    def clusters(self, classes: Iterable[str], sizes: tuple[int, int]) -> dict[str, list[str]]:
        """Disjoint qualifying nodes, taken smallest first with ties by name."""
        clusters: dict[str, list[str]] = {}
        taken: set[str] = set()
        for node, members in sorted(self.qualifying(classes, sizes).items(), key=lambda item: (len(item[1]), item[0])):
            if taken.isdisjoint(members):
                clusters[node] = sorted(members)
                taken |= members
        return clusters

    def groups(self, classes: Iterable[str], sizes: tuple[int, int] | None) -> dict[str, tuple[str, ...]]:
        """Each class's cluster or, with no range of sizes, its parents. A class with neither is left out."""
        if sizes:
            return {name: (node,) for node, members in self.clusters(classes, sizes).items() for name in members}
        found = {node: tuple(sorted(parents)) for node, parents in self.graph.pred.items() if parents}
        for root in set(classes).intersection(self.graph) - set(found):  # it stands for the groups below it, or is one
            found[root] = tuple(sorted(child for child in self.graph[root] if self.graph[child])) or (root,)
        return found

    def related(self, classes: Sequence[str]) -> dict[str, tuple[list[str], list[str]]]:
        """Each class that has other classes below or above it, with those below and those above."""
        known = set(classes).intersection(self.graph)
        below = {name: sorted(nx.descendants(self.graph, name) & known) for name in sorted(known) if self.graph[name]}
        above = defaultdict(list)
        for name, others in below.items():
            for other in others:
                above[other].append(name)
        return {name: (below.get(name, []), above[name]) for name in classes if below.get(name) or name in above}

    def distances(self, targets: Sequence[str]) -> dict[str, int]:
        """Each connected node's number of edges from the nearest target."""
        layers = nx.bfs_layers(self.graph.to_undirected(as_view=True), list(targets))
        return {node: distance for distance, layer in enumerate(layers) for node in layer}
