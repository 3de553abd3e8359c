"""A seeded walk through the memory manager's states, with a failure injected into every step."""

import contextlib
import gc

import numpy as np
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from precast import runtime as rt
from tests.support import POLICIES, evict_all

LIMIT = 48 << 10
picks, numbers = st.integers(0, 999), st.integers(-99, 99)
# Which allocations of a step fail: none, one, a run of them, or all from some point on.
failures = st.tuples(
    st.sampled_from(["device", "device", "host"]),
    st.integers(0, 2),
    st.sampled_from([0, 1, 3, 999]),
)


def has(what):
    return precondition(lambda self: getattr(self, what))


class Arrays(RuleBasedStateMachine):
    """Each array, export and graph has a NumPy twin that undergoes the same."""

    @initialize(policy=st.sampled_from(POLICIES), eager_free=st.booleans())
    def start(self, policy, eager_free):
        self.context = rt.Context("sim", memory_limit=LIMIT, eviction=policy, eager_free=eager_free)
        self.arrays, self.exports, self.graphs = [], [], []

    @contextlib.contextmanager
    def failing(self, failure):
        """A step either succeeds, or raises MemoryError before its twin's turn."""
        where, first, count = failure
        store = self.context.memory.store
        owner = self.context.device if where == "device" else store.host_copies
        name = "allocate" if where == "device" else "new_content"
        allocate, calls = getattr(owner, name), iter(range(10**6))

        def unreliable(size):
            if first <= next(calls) < first + count:
                raise MemoryError("injected")
            return allocate(size)

        setattr(owner, name, unreliable)
        try:
            with self.context, contextlib.suppress(MemoryError):
                yield
        finally:
            delattr(owner, name)

    def pick(self, number):
        return self.arrays[number % len(self.arrays)]

    @rule(cells=st.sampled_from([0, 1, 64, 500, 1024, 2048]), base=numbers, failure=failures)
    def allocate(self, cells, base, failure):
        with self.failing(failure):
            host = np.arange(cells, dtype=np.float32) + base
            self.arrays.append((rt.asarray(host, "d"), host.astype(np.float64)))

    @has("arrays")
    @rule(which=picks, key=st.sampled_from([np.s_[1:], np.s_[::2], np.s_[::-1]]))
    def view(self, which, key):
        self.arrays.append(tuple(one[key] for one in self.pick(which)))

    @has("arrays")
    @rule(which=picks, failure=failures)
    def compute(self, which, failure):
        x, twin = self.pick(which)
        with self.failing(failure):
            self.arrays.append((x - x[::-1], twin - twin[::-1]))

    @has("arrays")
    @rule(which=picks, number=numbers, from_host=st.booleans(), failure=failures)
    def write(self, which, number, from_host, failure):
        x, twin = self.pick(which)
        with self.failing(failure):
            if from_host:
                x[...] = twin + number
            else:
                x += number
            twin += number

    @has("arrays")
    @rule(which=picks, failure=failures)
    def export(self, which, failure):
        x, twin = self.pick(which)
        with self.failing(failure):
            self.exports.append((np.from_dlpack(x, copy=False), twin))

    @has("exports")
    @rule(which=picks, number=numbers)
    def write_through_export(self, which, number):
        for one in self.exports[which % len(self.exports)]:
            one += number

    @has("arrays")
    @rule(which=picks, failure=failures)
    def capture(self, which, failure):
        x, twin = self.pick(which)
        with self.failing(failure):
            self.graphs.append((rt.capture(lambda: x.__setitem__(..., (1 - x) + 2)), twin))

    @has("graphs")
    @rule(which=picks)
    def replay(self, which):
        graph, twin = self.graphs[which % len(self.graphs)]
        graph.replay()
        twin[...] = 3 - twin

    @rule(which=picks, kind=st.sampled_from(["arrays", "exports", "graphs"]))
    def free(self, which, kind):
        if held := getattr(self, kind):
            del held[which % len(held)]

    @rule(failure=failures)
    def evict(self, failure):
        with self.failing(failure):
            evict_all(self.context)

    @invariant()
    def nothing_is_lost_and_the_limit_holds(self):
        for x, twin in self.arrays:
            np.testing.assert_array_equal(self.peek(x), twin)
        for exported, twin in self.exports:
            np.testing.assert_array_equal(exported, twin)
        device = self.context.device
        assert (
            device.capacity - device.available_bytes() <= self.context.stats().peak_bytes <= LIMIT
        )

    def peek(self, x):
        """Reads with no allocation, so that looking changes nothing."""
        whole = (x if x._base is None else x._base).numpy()
        return np.ndarray(x.shape, x.dtype, whole, x.offset, x.strides) if x.size else np.ones(0)

    def teardown(self):
        if hasattr(self, "context"):
            self.arrays = self.exports = self.graphs = None
            # Swallowed exceptions hold their frames in cycles.
            gc.collect()
            self.context.synchronize()
            self.context.release_cache()
            assert self.context.device.available_bytes() == self.context.device.capacity
            assert (self.context.stats().live_bytes, self.context.stats().host_bytes) == (0, 0)


TestArrays = Arrays.TestCase
TestArrays.settings = settings(max_examples=40, stateful_step_count=60)
