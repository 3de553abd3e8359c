"""LeNet for square grey images, with its backward pass written out."""

from math import prod

from precast import runtime as rt
from precast.runtime import nn

CLASSES, MOMENTUM, WEIGHT_DECAY = 10, 0.9, 5e-4


class LeNet:
    """Twice a 5 x 5 convolution and a pooling, then 512 units and the classes."""

    def __init__(self, side: int, seed: int) -> None:
        rng = rt.random.default_rng(seed)
        shapes = [(32, 1, 5, 5), (64, 32, 5, 5), (512, 64 * (side // 4) ** 2), (CLASSES, 512)]
        self.weights = [rng.normal(0, (1 / prod(shape[1:])) ** 0.5, shape) for shape in shapes]
        self.biases = [rt.zeros(shape[0]) for shape in shapes]
        state_type = "float64" if self.weights[0].itemsize == 8 else "float32"
        self.velocities = [rt.zeros(one.shape, state_type) for one in self.weights + self.biases]

    def forward(self, x: rt.Array) -> list[rt.Array]:
        """Each layer's output. The last is the logits."""
        w, b = self.weights, self.biases
        first = nn.conv(x, w[0], b[0], padding=2, activation="relu")
        first_pooled = nn.max_pool(first, 2)
        second = nn.conv(first_pooled, w[1], b[1], padding=2, activation="relu")
        pooled = nn.max_pool(second, 2)
        hidden = nn.linear(pooled.reshape(len(x), -1), w[2], b[2], activation="relu")
        return [first, first_pooled, second, pooled, hidden, nn.linear(hidden, w[3], b[3])]

    def step(self, x: rt.Array, labels: rt.Array, rate: rt.Array | float) -> rt.Array:
        """One step of Nesterov's SGD. Returns the loss before it."""
        w = self.weights
        first, first_pooled, second, pooled, hidden, logits = self.forward(x)
        loss, d_logits = nn.cross_entropy(logits, labels)
        d_hidden = nn.relu_backward(nn.linear_backward_data(d_logits, w[3]), hidden)
        d_pooled = nn.linear_backward_data(d_hidden, w[2]).reshape(pooled.shape)
        # A maximum is positive exactly where its cell is, so the mask can go on the smaller array.
        d_maxima = nn.relu_backward(d_pooled, pooled)
        d_second = nn.max_pool_backward(d_maxima, second, 2)
        d_pooled = nn.conv_backward_data(d_second, w[1], first_pooled.shape, padding=2)
        d_first_maxima = nn.relu_backward(d_pooled, first_pooled)
        d_first = nn.max_pool_backward(d_first_maxima, first, 2)
        gradients = [
            nn.conv_backward_filter(d_first, x, w[0].shape, padding=2),
            nn.conv_backward_filter(d_second, first_pooled, w[1].shape, padding=2),
            nn.linear_backward_weight(d_hidden, pooled.reshape(len(x), -1)),
            nn.linear_backward_weight(d_logits, hidden),
            *map(nn.channel_sums, (d_first_maxima, d_maxima, d_hidden, d_logits)),
        ]
        for update in zip(w + self.biases, gradients, self.velocities, strict=True):
            nn.sgd_update(*update, rate, MOMENTUM, nesterov=True, weight_decay=WEIGHT_DECAY)
        return loss
