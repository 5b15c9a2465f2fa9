"""The layers of autotune.torch.geometric, against PyG's own."""

import copy
import pickle
import re
import runpy
from pathlib import Path

import pytest

from autotune import DataError

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric.nn")

from autotune.torch import geometric  # noqa: E402
from autotune.torch.geometric import projections  # noqa: E402
from autotune.torch.variants import Variant  # noqa: E402

NODES, EDGES, WIDTH = 12, 40, 4


@pytest.fixture(autouse=True)
def kernel_calls(monkeypatch):
    before, calls, run = torch.get_num_threads(), [], Variant.run
    monkeypatch.setattr(Variant, "run", lambda *given: calls.append(given[0]) or run(*given))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield calls
    torch.set_num_threads(before)


def edges(sources=NODES, destinations=NODES):
    """Unsorted, with repeats and self-loops. The last two nodes have none."""
    index = torch.stack([torch.randint(sources - 2, (EDGES,)), torch.randint(destinations - 2, (EDGES,))])
    index[:, 7], index[:, 8], index[:, 9] = index[:, 0], 3, 3
    return index


def twins(name, *arguments, dtype=torch.float64, **options):
    """Ours and PyG's, with the same random parameters."""
    arguments = (torch.nn.Linear(WIDTH, 3),) if name == "GINEConv" else arguments or (WIDTH, 3)
    ours, theirs = (
        getattr(m, name)(*copy.deepcopy(arguments), **options).to(dtype) for m in (geometric, pyg)
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def step(layer, x, *others, **named):
    """The result and all the gradients. Dropout draws from the same seed each time."""
    torch.manual_seed(1)
    out = layer(x, *others, **named)
    given = [*(x if isinstance(x, tuple) else [x]), *others, *named.values()]
    leaves = [*(t for t in given if getattr(t, "requires_grad", False)), *layer.parameters()]
    return out, torch.autograd.grad(out, leaves, torch.randn_like(out), materialize_grads=True)


def per_edge(name, options):
    if name == "GINEConv" or "edge_dim" in options:
        return [random(EDGES, options.get("edge_dim", WIDTH))]
    return []


ATTENTION = "GATConv", "GATv2Conv", "TransformerConv"
LAYERS = "GCNConv", "SAGEConv", *ATTENTION, "GINEConv"
# The other attention layers reach their kernels as this one does.
UNLIKE_LAYERS = "GCNConv", "SAGEConv", "GATConv", "GINEConv"
CASES = [
    *((name, {}) for name in LAYERS),
    ("GCNConv", {"improved": True, "cached": True}),
    ("GCNConv", {"add_self_loops": False, "bias": False}),
    ("GCNConv", {"normalize": False}),
    ("SAGEConv", {"aggr": "sum", "project": True, "normalize": True, "root_weight": False}),
    ("GINEConv", {"train_eps": True, "eps": 0.3, "edge_dim": 2}),
    *((name, {"heads": 2, "dropout": 0.4, "edge_dim": 2, "concat": False}) for name in ATTENTION),
    ("GATConv", {"add_self_loops": False, "residual": True, "negative_slope": 0.5}),
    ("GATv2Conv", {"share_weights": True, "add_self_loops": False}),
    ("TransformerConv", {"beta": True}),
]


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_values_and_gradients_are_pygs(name, options, kernel_calls):
    ours, theirs = twins(name, **options)
    given = random(NODES, WIDTH), edges(), *per_edge(name, options)
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))
    assert len(kernel_calls) == 2
    assert isinstance(ours, type(theirs))


@pytest.fixture
def every_projection_compiled(monkeypatch):
    monkeypatch.setattr(projections, "_FEWEST_PRODUCTS", 0)


@pytest.mark.parametrize(("name", "options"), CASES[:6] + CASES[9:14], ids=str)
def test_compiled_projections_give_pygs_results(name, options, kernel_calls, every_projection_compiled):
    ours, theirs = twins(name, **options)
    for nodes in (NODES, NODES + 5):
        given = random(nodes, WIDTH), edges(), *per_edge(name, options)
        torch.testing.assert_close(step(ours, *given), step(theirs, *given))
    assert len(kernel_calls) > 4


@pytest.mark.parametrize(
    "change",
    [
        lambda linear: linear.register_forward_hook(lambda _, given, out: 2 * out),
        lambda linear: linear.register_full_backward_hook(lambda _, given, out: (3 * given[0],)),
        lambda linear: setattr(linear, "forward", lambda x: x[:, :3].sin()),
        torch.nn.utils.parametrizations.weight_norm,
    ],
)
def test_a_projection_that_was_changed_runs_as_it_is(change, every_projection_compiled):
    ours, theirs = twins("SAGEConv")
    change(ours.lin_r), change(theirs.lin_r)
    given = random(NODES, WIDTH), edges()
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))


def test_the_maps_in_a_sequence_are_compiled(kernel_calls, every_projection_compiled):
    steps = torch.nn.Linear(WIDTH, 5), torch.nn.ReLU(inplace=True), torch.nn.Linear(5, 3, bias=False)
    ours, theirs = (m.GINEConv(copy.deepcopy(torch.nn.Sequential(*steps))).double() for m in (geometric, pyg))
    theirs.load_state_dict(ours.state_dict())
    given = random(NODES, WIDTH), edges(), random(EDGES, WIDTH)
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))
    assert len(kernel_calls) == 6


def test_a_result_that_a_hook_keeps_is_not_changed():
    ours, _ = twins("SAGEConv")
    kept = []
    ours.lin_l.register_forward_hook(lambda _, given, out: kept.extend([out, out.clone()]))
    ours(random(NODES, WIDTH), edges())
    torch.testing.assert_close(*kept)


def test_a_lazy_layer_finds_its_width(every_projection_compiled):
    ours, theirs = geometric.SAGEConv(-1, 3).double(), pyg.SAGEConv(WIDTH, 3).double()
    given = random(NODES, WIDTH), edges()
    first = ours(*given)
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close((first, ours(*given)), (theirs(*given),) * 2)


@pytest.mark.parametrize("options", [{}, {"normalize": False}], ids=str)
def test_edge_weights(options):
    ours, theirs = twins("GCNConv", **options)
    given = random(NODES, WIDTH), edges(), torch.rand(EDGES, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))


@pytest.mark.parametrize("destinations", [7, 15])
@pytest.mark.parametrize("name", LAYERS[1:])
def test_bipartite_graphs(name, destinations, kernel_calls):
    ours, theirs = twins(name, (WIDTH, WIDTH), 3)
    x = random(NODES, WIDTH), random(destinations, WIDTH)
    given = x, edges(NODES, destinations), *per_edge(name, {})
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))
    assert kernel_calls


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_with_no_edges(name):
    ours, theirs = twins(name)
    given = random(NODES, WIDTH), edges()[:, :0], *(features[:0] for features in per_edge(name, {}))
    torch.testing.assert_close(step(ours, *given), step(theirs, *given))


@pytest.mark.parametrize("name", UNLIKE_LAYERS)
def test_autocast_gives_pygs_type_and_no_worse_an_error(name):
    ours, theirs = twins(name, dtype=torch.float32)
    given = [random(NODES, WIDTH).float(), edges(), *(features.float() for features in per_edge(name, {}))]
    exact = theirs(*given)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = ours(*given), theirs(*given)
    assert found.dtype == expected.dtype
    assert (found - exact).abs().max() <= 2 * (expected - exact).abs().max()
    gradient, right = (torch.autograd.grad(out.sum(), given[0])[0] for out in (found, exact))
    torch.testing.assert_close(gradient, right, rtol=0, atol=0.05 * right.abs().max().item())


@pytest.mark.parametrize("name", UNLIKE_LAYERS)
def test_under_torch_compile(name, kernel_calls):
    ours, theirs = twins(name)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for nodes in (NODES, NODES + 5):
        given = random(nodes, WIDTH), edges(nodes, nodes), *per_edge(name, {})
        torch.testing.assert_close(step(compiled, *given), step(theirs, *given))
    assert kernel_calls


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("SAGEConv", {"aggr": "max"}, {}),
        ("GCNConv", {"flow": "target_to_source"}, {}),
        ("GATConv", {"dropout": 1.0}, {}),
    ],
    ids=str,
)
def test_other_options_run_pygs_code(name, options, named, kernel_calls):
    ours, theirs = twins(name, **options)
    given = random(NODES, WIDTH), edges()
    torch.testing.assert_close(step(ours, *given, **named), step(theirs, *given, **named))
    assert not kernel_calls


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_weights_can_be_asked_for(name):
    given = random(NODES, WIDTH), edges()
    torch.testing.assert_close(*(layer(*given, return_attention_weights=True) for layer in twins(name)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gets_pygs_layer():
    (ours, theirs), given = twins("SAGEConv"), (random(NODES, WIDTH), edges())
    torch.testing.assert_close(torch.jit.script(ours)(*given), theirs(*given))


def test_a_hook_is_heard():
    given, layers = (random(NODES, WIDTH), edges()), twins("GCNConv")
    for layer in layers:
        layer.register_message_forward_hook(lambda _, inputs, message: 2 * message)
    torch.testing.assert_close(*(layer(*given) for layer in layers))


def test_a_graph_that_is_changed_in_place_is_prepared_again():
    (ours, theirs), x, index = twins("GATConv"), random(NODES, WIDTH), edges()
    ours(x, index)
    index.numpy()[1, :5] = NODES - 1
    torch.testing.assert_close(step(ours, x, index), step(theirs, x, index))


def test_a_graph_that_was_first_seen_in_inference_can_be_trained_on():
    (ours, theirs), x, index = twins("GCNConv"), random(NODES, WIDTH), edges()
    with torch.inference_mode():
        ours(x, index)
    torch.testing.assert_close(step(ours, x, index), step(theirs, x, index))


def test_second_derivatives(every_projection_compiled):
    x, index = random(NODES, WIDTH), edges()

    def penalty_gradient(layer):
        (gradient,) = torch.autograd.grad(layer(x, index).square().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(*map(penalty_gradient, twins("GATConv")))


@pytest.mark.parametrize("node", [-1, NODES, 2**40])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("name", LAYERS)
def test_a_node_that_does_not_exist_is_refused(name, side, node):
    index = edges()
    index[side, 5] = node
    with pytest.raises(DataError, match=str(node)):
        twins(name)[0](random(NODES, WIDTH), index, *per_edge(name, {}))


def test_a_layer_that_has_run_can_be_pickled():
    (ours, theirs), given = twins("GATConv"), (random(NODES, WIDTH), edges())
    ours(*given)
    torch.testing.assert_close(pickle.loads(pickle.dumps(ours))(*given), theirs(*given))


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_gat.py"), run_name="__main__")
    alone, attending = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert alone < 80 and attending > 90
