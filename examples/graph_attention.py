"""Trains a graph attention layer on mini-batches of changing shape. Only the first batch compiles.

Each node has a noisy feature of its class, and most of its neighbours are of the same class.
"""

import torch

import autotune.torch

CLASSES, WIDTH, DEGREE = 4, 16, 12

attend = autotune.torch.function("""
    S[i,k] = sum[j](Q[i,j] * K[k,j]) if A[i,k]
    m[i]   = max[k](S[i,k] if A[i,k])
    E[i,k] = exp(S[i,k] - m[i]) if A[i,k]
    z[i]   = E[i,k]
    O[i,j] = E[i,k] * V[k,j] / z[i]
""")


class GraphAttention(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = torch.nn.Linear(CLASSES, 3 * WIDTH)
        self.classify = torch.nn.Linear(WIDTH, CLASSES)

    def forward(self, graph: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(features).chunk(3, dim=1)
        return self.classify(attend(A=graph, Q=q / WIDTH**0.5, K=k, V=v))


def batch() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A graph, its nodes' features, and their classes."""
    nodes = CLASSES * int(torch.randint(50, 100, ()))
    classes = torch.arange(nodes) % CLASSES
    sources = torch.arange(nodes).repeat(DEGREE)
    anywhere = torch.randint(nodes, sources.shape)
    alike = anywhere - anywhere % CLASSES + classes[sources]
    edges = torch.stack([sources, torch.where(torch.rand(sources.shape) < 0.8, alike, anywhere)])
    graph = torch.sparse_coo_tensor(edges, torch.ones(len(sources)), (nodes, nodes), check_invariants=True)
    return graph, torch.eye(CLASSES)[classes] + 0.7 * torch.randn(nodes, CLASSES), classes


def main() -> None:
    torch.manual_seed(0)
    model = GraphAttention()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(60):
        graph, features, classes = batch()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(graph, features), classes).backward()
        optimiser.step()
    graph, features, classes = batch()
    for name, scores in {"features alone": features, "attention": model(graph, features)}.items():
        print(f"{name}: {(scores.argmax(1) == classes).float().mean():.0%} of new nodes classified correctly")


if __name__ == "__main__":
    main()
