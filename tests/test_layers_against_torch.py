"""Every output and gradient of the layers beside PyTorch's autograd, in float64 on the CPU."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from tests.records.layer_references import each_axis
from tests.records.layers import CONVOLUTIONS, LINES, POOLINGS, call_for
from tests.records.record import BeyondLibrary
from tests.support import LAYOUTS, place

torch = pytest.importorskip("torch")
functional = torch.nn.functional
ACTIVATIONS = ("relu", "sigmoid", "tanh")


def drawn(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.normal(size=shape) for shape in shapes]


def strided(hosts):
    return [place(one, LAYOUTS[1 + turn % 4]) for turn, one in enumerate(hosts)]


def through(function, *hosts):
    """The output, a dy for it, and the gradients of the inputs."""
    inputs = [torch.tensor(one, requires_grad=True) for one in hosts]
    y = function(*inputs)
    dy = np.random.default_rng(1).normal(size=y.shape)
    gradients = torch.autograd.grad(y, inputs, torch.tensor(dy))
    return y.detach().numpy(), place(dy, "transposed"), [one.numpy() for one in gradients]


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, 1e-11, 1e-11, strict=True)


def assert_gradient(function, expected, *arguments, **options):
    assert_close(function(*arguments, **options), expected)
    out = place(np.full(expected.shape, 0.5), "spread")
    assert_close(function(*arguments, **options, out=out, accumulate=True), expected + 0.5)


def padded(x, padding, value=0.0):
    pairs = [each_axis(one, 2) for one in each_axis(padding, x.ndim - 2)]
    return functional.pad(x, [end for pair in reversed(pairs) for end in pair], value=value)


def possible(cases, impl):
    return [one for one in cases if impl == "kernel" or call_for(one[-1]) is not BeyondLibrary]


def test_convolutions(context, impl):
    larger = [
        ((4, 20, 19, 23), (70, 20, 3, 2), {"padding": 1}),
        ((9, 150, 8, 6), (140, 150, 1, 1), {}),
    ]
    for turn, (x_shape, w_shape, settings) in enumerate(possible(CONVOLUTIONS + larger, impl)):
        x, w, bias = hosts = drawn(x_shape, w_shape, w_shape[0])
        activation, rest = ACTIVATIONS[turn % 3], settings | {"padding": 0}

        def layer(x, w, bias, settings=settings, rest=rest, activation=activation):
            conv = getattr(functional, f"conv{x.ndim - 2}d")
            return getattr(torch, activation)(
                conv(padded(x, settings.get("padding", 0)), w, bias, **rest)
            )

        expected, dy, (dx, dw, dbias) = through(layer, *hosts)
        x, w, bias = strided(hosts)
        y = nn.conv(x, w, bias, **settings, activation=activation, impl=impl)
        assert_close(y, expected)
        dy = getattr(nn, f"{activation}_backward")(dy, y, out=dy, impl=impl)
        assert_gradient(nn.conv_backward_data, dx, dy, w, x_shape, **settings, impl=impl)
        assert_gradient(nn.conv_backward_filter, dw, dy, x, w_shape, **settings, impl=impl)
        assert_gradient(nn.channel_sums, dbias, dy, impl=impl)


def test_linear(context, impl):
    hosts = drawn((3, 5, 7), (4, 7), 4)
    expected, dy, (dx, dw, _) = through(functional.linear, *hosts)
    x, w, bias = strided(hosts)
    assert_close(nn.linear(x, w, bias, impl=impl), expected)
    assert_gradient(nn.linear_backward_data, dx, dy, w, impl=impl)
    assert_gradient(nn.linear_backward_weight, dw, dy, x, impl=impl)


def test_pooling(context, impl):
    for shape, settings in possible(POOLINGS, impl):
        host = np.round(drawn(shape)[0])
        x, rank, padding = place(host, "spread"), len(shape) - 2, settings.get("padding", 0)
        how = settings["window"], settings.get("stride")
        largest, mean = (getattr(functional, f"{one}_pool{rank}d") for one in ("max", "avg"))
        y, dy, (dx,) = through(lambda x: largest(padded(x, padding, -np.inf), *how), host)  # noqa: B023
        assert_close(nn.max_pool(x, **settings, impl=impl), y)
        assert_gradient(nn.max_pool_backward, dx, dy, x, **settings, impl=impl)
        for counts in [True, False][: 1 + (np.ndim(padding) < 2)]:

            def layer(x, counts=counts, mean=mean, how=how, padding=padding):
                if counts:
                    return mean(padded(x, padding), *how)
                return mean(x, *how, padding, count_include_pad=False)

            y, dy, (dx,) = through(layer, host)
            options = settings | {"count_padding": counts, "impl": impl}
            assert_close(nn.avg_pool(x, **options), y)
            assert_gradient(nn.avg_pool_backward, dx, dy, shape, **options)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(context, impl, name):
    for shape, axis in LINES:
        (host,) = drawn(shape)
        expected, dy, (dx,) = through(lambda x, axis=axis: getattr(torch, name)(x, axis), host)
        y = getattr(nn, name)(place(host, "reversed"), axis, impl=impl)
        assert_close(y, expected)
        assert_gradient(getattr(nn, f"{name}_backward"), dx, dy, y, axis, impl=impl)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(context, impl, training):
    for shape in [(5, 3), (4, 3, 7), (3, 4, 5, 2), (2, 3, 2, 4, 3), (9, 2, 40, 50)]:
        *hosts, mean, var = drawn(shape, *[shape[1]] * 4)
        ours, theirs = ([make(mean), make(var**2)] for make in (rt.asarray, torch.tensor))
        expected, dy, gradients = through(
            lambda x, *rest, kept=theirs: functional.batch_norm(x, *kept, *rest, training, 0.3),
            *hosts,
        )
        x, gamma, beta = strided(hosts)
        y, saved = nn.batch_norm(x, gamma, beta, *ours, training, 0.3, impl=impl)
        for found, wanted in zip((y, *ours), (expected, *theirs), strict=True):
            assert_close(found, np.asarray(wanted))
        outs = tuple(rt.ones(one.shape) for one in hosts)
        if impl == "library" and not training:
            with pytest.raises(rt.LibraryError, match="cuDNN cannot"):
                nn.batch_norm_backward(dy, x, gamma, saved, impl=impl)
        route = impl if training else None
        nn.batch_norm_backward(dy, x, gamma, saved, out=outs, accumulate=True, impl=route)
        for out, wanted in zip(outs, gradients, strict=True):
            assert_close(out, wanted + 1)


def test_cross_entropy(context):
    logits, labels = (
        torch.tensor(drawn((3, 5, 2))[0], requires_grad=True),
        [[0, 4], [2, -100], [1, 1]],
    )
    expected = functional.cross_entropy(logits, torch.tensor(labels))
    expected.backward()
    loss, gradient = nn.cross_entropy(logits.detach().numpy(), labels)
    assert_close(loss, expected.detach().numpy())
    assert_close(gradient, logits.grad.numpy())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        ("AdamW", {"weight_decay": 0}),
        ("AdamW", {"betas": (0.0, 0.9), "eps": 0.01, "weight_decay": 0.2}),
    ],
)
def test_optimisers(context, name, options):
    start, *gradients = drawn(*[(4, 5)] * 5)
    theirs, w = torch.tensor(start, requires_grad=True), rt.asarray(start)
    optimizer, (m, v) = getattr(torch.optim, name)([theirs], 0.1, **options), rt.zeros((2, 4, 5))
    for step, gradient in enumerate(gradients, 1):
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
        if name == "SGD":
            nn.sgd_update(w, gradient, m if options else None, 0.1, **options)
        else:
            nn.adam_update(w, gradient, m, v, step, 0.1, **options)
        assert_close(w, theirs.detach().numpy())
