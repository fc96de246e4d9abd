"""The arithmetic that turns coded triples into the graph that models walk."""

from dataclasses import replace

import numpy as np

from thawline.warehouse.dataset import Array, Triples, row_sizes, sparse, starts_run


def both_ways(head: Array, relation: Array, tail: Array, n_nodes: int, n_relations: int) -> Triples:
    """Distinct edges and their inverses, which get relations of their own.

    Most graphs point only away from items, so without inverses nearly every second hop is empty.
    """
    heads, tails = np.append(head, tail), np.append(tail, head)
    relations = np.append(relation, relation + n_relations)
    return distinct_edges(Triples(n_nodes, n_nodes, 2 * n_relations, heads, relations, tails)[heads != tails])


def distinct_edges(edges: Triples) -> Triples:
    """Sorted by head."""
    edges = edges[np.lexsort((edges.tail, edges.relation, edges.head))]
    return edges[starts_run(edges.head) | starts_run(edges.relation) | starts_run(edges.tail)]


def useful_nodes(head: Array, tail: Array, n_nodes: int, n_items: int) -> Array:
    """A mask of the items, their neighbours, and entities that join two other nodes.

    Any other entity is a dead end: it relates no two items, and would only cost an embedding.
    """
    neighbours = sparse(np.append(head, tail), np.append(tail, head), (n_nodes, n_nodes))
    useful: Array = row_sizes(neighbours) > 1
    useful[:n_items] = True
    useful[neighbours[:n_items].indices] = True
    return useful


def remaining_nodes(graph: Triples, kept: Array, dropped: Array) -> Array:
    """A mask of the kept items, and of the entities that have an edge once the dropped items are gone."""
    is_present = np.ones(graph.n_nodes, bool)
    is_present[dropped] = False
    is_present = np.bincount(graph.head[is_present[graph.head] & is_present[graph.tail]], minlength=graph.n_nodes) > 0
    is_present[kept] = True
    return is_present


def without_items(graph: Triples, kept: Array, dropped: Array) -> tuple[Triples, Triples]:
    """The graph as if it had only the kept items, and the dropped items' edges into that graph."""
    is_present = remaining_nodes(graph, kept, dropped)
    remaining = graph[is_present[graph.head] & is_present[graph.tail]]
    code, count = is_present.cumsum() - 1, int(is_present.sum())
    outside = graph.of_heads(dropped)
    outside = outside[is_present[outside.tail]]
    return (
        replace(remaining, n_heads=count, n_nodes=count, head=code[remaining.head], tail=code[remaining.tail]),
        replace(outside, n_nodes=count, tail=code[outside.tail]),
    )
