"""The top levels of a table of nodes and their parents, as a tree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mlspark.report.sections import DiagramNode

_MAX_NODE_COUNT, _MAX_CHILD_COUNT = 40, 8


def build_outline(nodes: pa.Table, format_node: Callable[[dict[str, Any]], DiagramNode]) -> tuple[DiagramNode, str]:
    """Return the complete levels that fit in `_MAX_NODE_COUNT` nodes, and a note if more levels exist."""
    depths = nodes["depth"].to_numpy()
    level_count = max(2, int(np.searchsorted(np.cumsum(np.bincount(depths)), _MAX_NODE_COUNT, "right")))
    children: dict[int | None, list[dict[str, Any]]] = {}
    for row in nodes.filter(depths < level_count).to_pylist():
        children.setdefault(row["parent"], []).append(row)

    def build_node(row: dict[str, Any]) -> DiagramNode:
        child_rows = children.get(row["node"], [])
        overflow = [DiagramNode(f"and {len(child_rows) - _MAX_CHILD_COUNT:,} more branches", "")] * (
            len(child_rows) > _MAX_CHILD_COUNT
        )
        return format_node(row)._replace(children=[*map(build_node, child_rows[:_MAX_CHILD_COUNT]), *overflow])

    return build_node(children[None][0]), f"The first {level_count} of {depths.max() + 1} levels." * bool(
        level_count <= depths.max()
    )
