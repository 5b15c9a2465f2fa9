"""Trains a graph attention network on mini-batches of changing shape. Only one import differs from PyG.

Each node has a noisy feature of its class, and most of its neighbours are of the same class.
"""

import torch
from torch_geometric.data import Data

from autotune.torch.geometric import GATConv  # in place of: from torch_geometric.nn import GATConv

CLASSES, WIDTH, HEADS, DEGREE = 4, 8, 4, 12


class Gat(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = GATConv(CLASSES, WIDTH, heads=HEADS, dropout=0.2)
        self.classify = torch.nn.Linear(HEADS * WIDTH, CLASSES)

    def forward(self, graph: Data) -> torch.Tensor:
        return self.classify(torch.nn.functional.elu(self.attend(graph.x, graph.edge_index)))


def batch() -> Data:
    nodes = CLASSES * int(torch.randint(70, 100, ()))
    classes = torch.arange(nodes) % CLASSES
    targets = torch.arange(nodes).repeat(DEGREE)
    anywhere = torch.randint(nodes, targets.shape)
    alike = anywhere - anywhere % CLASSES + classes[targets]
    sources = torch.where(torch.rand(targets.shape) < 0.8, alike, anywhere)
    features = torch.eye(CLASSES)[classes] + 0.7 * torch.randn(nodes, CLASSES)
    return Data(features, torch.stack([sources, targets]), y=classes)


def main() -> None:
    torch.manual_seed(0)
    model = Gat()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(60):
        graph = batch()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(graph), graph.y).backward()
        optimiser.step()
    graph = batch()
    for name, scores in {"features alone": graph.x, "attention": model.eval()(graph)}.items():
        print(f"{name}: {(scores.argmax(1) == graph.y).float().mean():.0%} of new nodes classified correctly")


if __name__ == "__main__":
    main()
