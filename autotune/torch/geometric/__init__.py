"""Layers of PyTorch Geometric whose message passing is one compiled program. Only the import changes."""

from importlib.util import find_spec

from autotune.errors import ToolError

if find_spec("torch_geometric") is None:
    raise ToolError(
        'autotune.torch.geometric needs PyG. In your clone of autotune, run: pip install ".[geometric]"'
    )

from autotune.torch.geometric.attention import GATConv, GATv2Conv, TransformerConv
from autotune.torch.geometric.convolutions import GCNConv, GINEConv, SAGEConv

__all__ = ["GATConv", "GATv2Conv", "GCNConv", "GINEConv", "SAGEConv", "TransformerConv"]
