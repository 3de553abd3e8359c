"""A language model over characters: an embedding, an LSTM and a linear layer, trained by AdamW."""

from precast import runtime as rt
from precast.runtime import nn


class CharModel:
    def __init__(self, alphabet: int, width: int, units: int, seed: int) -> None:
        rng, bound = rt.random.default_rng(seed), units**-0.5
        shapes = [(width + units, 4 * units), (4 * units,), (alphabet, units), (alphabet,)]
        self.parameters = [rng.normal(size=(alphabet, width))]
        self.parameters += [rng.uniform(-bound, bound, shape) for shape in shapes]
        state_type = "float64" if self.parameters[0].itemsize == 8 else "float32"
        self.moments = [rt.zeros((2, *one.shape), state_type) for one in self.parameters]
        self.steps = rt.zeros((), state_type)

    def step(self, text: rt.Array, rate: float) -> rt.Array:
        """Learns to predict each character of (N, T + 1) from those before. Returns the loss."""
        embedding, w, b, head, head_bias = self.parameters
        given, wanted = text[:, :-1], text[:, 1:].reshape(-1)
        x = embedding[given]
        forward = nn.lstm(x, w, b, None, None, training=True)
        hidden = forward.out.reshape(len(wanted), -1)
        loss, d_logits = nn.cross_entropy(nn.linear(hidden, head, head_bias), wanted)
        d_hidden = nn.linear_backward_data(d_logits, head).reshape(forward.out.shape)
        dx, dw, db, _, _ = nn.lstm_backward(
            d_hidden, None, x, w, b, None, None, saved=forward.saved
        )
        d_embedding = rt.index_add(rt.zeros(embedding.shape, embedding.dtype), given, dx)
        d_head = nn.linear_backward_weight(d_logits, hidden)
        gradients = [d_embedding, dw, db, d_head, nn.channel_sums(d_logits)]
        self.steps += 1
        for parameter, gradient, (m, v) in zip(
            self.parameters, gradients, self.moments, strict=True
        ):
            nn.adam_update(parameter, gradient, m, v, self.steps, rate)
        return loss

    def sample(self, start: rt.Array, length: int, temperature: float, seed: int) -> rt.Array:
        """The characters that follow `start`. Nothing waits for the device."""
        embedding, w, b, head, head_bias = self.parameters
        rng, given, drawn = rt.random.default_rng(seed), start, rt.zeros(length, "int64")
        h = c = None
        for place in range(length):
            _, h, c, _ = nn.lstm(embedding[given[None]], w, b, h, c, return_sequences=False)
            logits = nn.linear(h, head, head_bias).astype("float64") / temperature
            # The largest logit, after Gumbel noise, is a draw from their softmax.
            noise = -rt.log(-rt.log(rng.uniform(size=logits.shape, dtype="float64")))
            given = (logits + noise).argmax(axis=1, out=drawn[place : place + 1])
        return drawn
