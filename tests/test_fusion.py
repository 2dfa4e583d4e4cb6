"""What is fused: chains from real models give PyTorch's numbers, in the kernels promised."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import LAYOUTS, dyadic, pairwise, random_array
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp as gw
from benchmarks import chains
from benchmarks.rows import ROWS
from gridwarp.backends import open_device

ORDERS = ("planar", "channel_last_strides")
SMALL_ROWS = {
    "F1": chains.Decoder((2, 6, 17, 20)),
    "F3": chains.Decoder((2, 8, 10, 10), mode="nearest"),
    "F4": chains.BackwardWarp((2, 3, 34, 50)),
    "F5": chains.Attention((2, 32, 10, 15), (300, 4), channel_last=True),
    "F6": chains.Mask((2, 19, 12, 13), (48, 52)),
    "F7": chains.Pyramid((2, 24, 16, 32), channel_last=True),
    "F8": chains.Integration((1, 3, 10, 12, 34)),
    "M1": chains.PixelShuffle((2, 12, 9, 20)),
    "M2": chains.ToChannelLast((2, 64, 9, 20)),
    "M3": chains.WideConcat((2, 3, 5, 100), (57, 99)),
}


def check(backend, function, *arrays, kernels=1):
    """Fused, `function` takes so many kernels and gives exactly what its steps give one by one."""
    fused = gw.fuse(function)
    plan = backend.plan(fused, *arrays)
    assert len(plan.kernels) == kernels, plan
    results, expected = backend.run(fused, *arrays), backend.run(function, *arrays)
    if not isinstance(results, list):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted, strict=True)
    return plan


def floors(plan):
    """A linear sampler takes one floor for each axis of each point that it locates."""
    (kernel,) = plan.kernels
    return sum("floor" in line and "=" in line for line in kernel.source.splitlines())


@pytest.mark.parametrize("name", SMALL_ROWS)
def test_chains_of_models_match_pytorch(backend, name):
    torch.manual_seed(0)
    job = SMALL_ROWS[name]
    inputs = job.inputs("cpu")
    result = backend.run(gw.fuse(job.ours), *(tensor.numpy() for tensor in inputs))
    assert_allclose(result, job.theirs(*(tensor.double() for tensor in inputs)), atol=2e-5)


@pytest.mark.parametrize("name", [name for name in ROWS if name[0] in "FM"])
def test_benchmark_rows_store_nothing_between_operators(backend, name):
    job = ROWS[name].cpu or replace(ROWS[name].gpu, shape=(1, *ROWS[name].gpu.shape[1:]))
    inputs = [backend.put(torch.zeros_like(x, device="cpu").numpy()) for x in job.inputs("meta")]
    plan = gw.fuse(job.ours).plan(*inputs)
    if name == "F8":  # A result in a buffer is the other of its two fields.
        fields = 1 if backend.storage == "buffer" else 2
        assert (len(plan.kernels), plan.arena_bytes) == (7, fields * inputs[0].nbytes)
    else:
        assert (len(plan.kernels), plan.arena_bytes) == (1, 0)


def test_a_call_allocates_only_its_result_and_its_arena():
    job = chains.Integration((1, 3, 40, 48, 56))
    inputs = [tensor.numpy() for tensor in job.inputs("cpu")]
    plan = gw.fuse(job.ours).plan(*inputs)
    tracemalloc.start()
    plan(*inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * inputs[0].nbytes <= peak < 2 * inputs[0].nbytes + (1 << 20)


@pairwise(
    mode=("nearest", "linear", "cubic"),
    size=((40, 56), (7, 9), (20, 61)),
    layout=ORDERS,
    channels=(3, 16),
    dtype=("uint8", "float32"),
)
def test_both_sides_of_a_resize(backend, rng, mode, size, layout, channels, dtype):
    def function(x, mean, skip):
        centred = gw.subtract(gw.divide(gw.flip(x, 1), 255), mean)
        return gw.relu(gw.add(gw.resize(centred, size, mode=mode), skip))

    x = LAYOUTS[layout].store(random_array(rng, (2, channels, 20, 28), dtype))
    skip = LAYOUTS[layout].store(random_array(rng, (2, channels, *size)))
    check(backend, function, x, random_array(rng, (channels, 1, 1)), skip)


@pairwise(mode=("nearest", "linear"), layout=ORDERS, channels=(1, 3, 16), fill=(0, 7))
def test_the_fill_is_chosen_after_an_inlined_producer(backend, rng, mode, layout, channels, fill):
    def function(x, grid):
        return gw.grid_sample(gw.add(x, 5), gw.multiply(grid, 2), mode=mode, fill=fill)

    x = LAYOUTS[layout].store(random_array(rng, (2, channels, 9, 11)))
    grid = dyadic(rng, (2, 6, 40, 2), 0.7, 64)
    grid[:, 0], grid[:, 1] = 5, grid[:, 1] / 4
    check(backend, function, x, grid)
    assert (backend.run(gw.fuse(function), x, grid)[:, :, 0] == fill).all()


@pairwise(
    key=(np.s_[..., 3:-5, 8:30], np.s_[1:, ::-1], np.s_[..., ::-2, 1::3], np.s_[0, 1, 7]),
    sampler=("resize", "shrink", "flow", "matrix"),
    layout=ORDERS,
)
def test_only_the_wanted_part_of_a_sampler_is_made(backend, rng, key, sampler, layout):
    def whole(x, flow):
        if sampler in ("resize", "shrink"):
            return gw.resize(x, (50, 64) if sampler == "resize" else (9, 13), mode="cubic")
        points = {"flow": flow} if sampler == "flow" else {"inverse": [[1, 0.1, 2], [0, 0.9, -1]]}
        return gw.warp(x, fill=[1, 2, 3, 4, 5], **points)

    x = LAYOUTS[layout].store(random_array(rng, (2, 5, 30, 44)))
    flow = random_array(rng, (2, 2, 30, 44)) * 3
    fused = gw.fuse(lambda x, flow: whole(x, flow)[key])
    assert_array_equal(backend.run(fused, x, flow), backend.run(whole, x, flow)[key])
    is_reversed_shrink = sampler == "shrink" and key == np.s_[1:, ::-1]  # Texels are not reversed.
    kernels = 2 if is_reversed_shrink and backend.storage == "image" else 1
    assert len(backend.plan(fused, x, flow).kernels) == kernels


def test_letterboxing_a_picture(backend, rng):
    def function(picture):
        small = gw.resize(picture, (36, 64), layout="HWC")
        padded = gw.pad(small, ((14, 14), (0, 0), (0, 0)), constant_values=114)
        return gw.divide(gw.permute_dims(gw.flip(padded, 2), (2, 0, 1)), 255)

    check(backend, function, random_array(rng, (108, 192, 3), "uint8"))


def test_a_shrink_joins_a_concat(backend, rng):
    def function(a, b, skip):
        return gw.concat([gw.resize(a, (12, 20)), skip, gw.resize(b, (12, 20), mode="cubic")], 1)

    shapes = ((2, 3, 90, 130), (2, 5, 50, 70), (2, 4, 12, 20))
    # In an image, a shrink that shares a texel with another input is stored first.
    kernels = 1 if backend.storage == "buffer" else 3
    check(backend, function, *(random_array(rng, shape) for shape in shapes), kernels=kernels)


def test_reshapes_around_a_sampler(backend, rng):
    def function(video):
        frames = gw.resize(gw.reshape(video, (6, 3, 10, 12)), scale=2)
        return gw.reshape(frames, (2, 3, 3, -1))

    check(backend, function, random_array(rng, (2, 3, 3, 10, 12)))


@pairwise(
    name=("argmax", "max", "sum", "mean"),
    size=((24, 26), (36, 40), (97, 101), (7, 9)),
    channels=(2, 21),
    coordinates=("half_pixel", "align_corners"),
    layout=ORDERS,
)
def test_reductions_of_resized_logits(backend, rng, name, size, channels, coordinates, layout):
    def function(x):
        return getattr(gw, name)(gw.resize(x, size, coordinates=coordinates), 1)

    x = random_array(rng, (2, channels, 12, 13))
    x[0, 1, 4, 5], x[1, 0, -1, -1] = np.nan, np.inf
    check(backend, function, LAYOUTS[layout].store(x))


@pairwise(axis=(1, 2, 3), channels=(3, 40), layout=ORDERS, points=(4, 20))
def test_reductions_of_samples(backend, rng, axis, channels, layout, points):
    def function(x, grid, weights):
        return gw.sum(gw.multiply(gw.grid_sample(x, grid), weights), axis)

    x = LAYOUTS[layout].store(random_array(rng, (2, channels, 9, 11)))
    grid, weights = random_array(rng, (2, 50, points, 2)), random_array(rng, (2, 1, 50, points))
    check(backend, function, x, grid * 1.1, weights)


@pairwise(channels=((3, 3), (1, 3), (16, 16), (3, 19), (8, 32), (6, 9)), layout=ORDERS)
def test_two_samplers_with_one_grid_find_their_taps_once(backend, rng, channels, layout):
    a, b = (LAYOUTS[layout].store(random_array(rng, (2, count, 9, 11))) for count in channels)
    grid = random_array(rng, (2, 7, 37, 2)) * 1.1

    def apart(a, b, grid):
        return gw.grid_sample(a, grid), gw.grid_sample(b, grid)

    alone = floors(backend.plan(gw.fuse(gw.grid_sample), b, grid))
    assert 0 < floors(check(backend, apart, a, b, grid)) <= alone
    joined = check(backend, lambda *xs: gw.concat(apart(*xs), 1), a, b, grid)
    assert floors(joined) <= alone or (backend.storage == "image" and channels[0] % 4)
    if channels[0] == channels[1]:
        assert floors(check(backend, lambda *xs: gw.add(*apart(*xs)), a, b, grid)) <= alone


def test_a_picture_and_its_labels_share_a_kernel(backend, rng):
    def function(picture, labels, flow):
        return gw.warp(picture, flow=flow), gw.warp(labels, flow=flow, mode="nearest", fill=-1)

    picture, labels = random_array(rng, (2, 3, 9, 40)), random_array(rng, (2, 1, 9, 40), "int64")
    check(backend, function, picture, labels, random_array(rng, (2, 2, 9, 40)) * 3)


def test_a_sampler_that_feeds_a_sampler_is_stored(backend, rng):
    def function(x, flow):
        return gw.warp(x, flow=gw.multiply(gw.resize(flow, scale=2), 2))

    x, flow = random_array(rng, (2, 1, 20, 24)), random_array(rng, (2, 2, 10, 12))
    plan = check(backend, function, x, flow, kernels=2)
    assert [[*kernel.operators] for kernel in plan.kernels] == [["resize", "multiply"], ["warp"]]


def test_matrices_may_be_given_or_computed(backend, rng):
    x, matrix = random_array(rng, (2, 3, 9, 40)), np.float32([[1, 0.25, 2], [0, 0.5, -1]])
    check(backend, lambda x, m: gw.warp(x, inverse=gw.multiply(m, 2)), x, matrix)
    check(backend, lambda x, m: gw.warp(x, matrix=gw.multiply(m, 2)), x, matrix, kernels=2)
    on_host = gw.fuse(lambda x, m: gw.warp(x, matrix=m) + 1)
    assert_array_equal(
        backend.get(on_host(backend.put(x), matrix)), backend.warp(x, matrix=matrix) + 1
    )
    with pytest.raises(ValueError, match="matrix must be finite and not singular"):
        on_host(backend.put(x), matrix * 0)


@pytest.mark.buffers_only
def test_the_graph_is_cleaned_up(backend, rng):
    def function(x):
        gw.resize(x, scale=3, mode="lanczos")  # Dead.
        same = gw.reshape(gw.reshape(gw.resize(x, x.shape[2:]), (-1,)), x.shape)
        return gw.add(gw.tanh(gw.flip(gw.flip(same, 3), 3)), gw.tanh(x))

    plan = check(backend, function, random_array(rng, (2, 3, 9, 20)))
    assert plan.kernels[0].operators == {"tanh": 1, "add": 1}


@pytest.mark.parametrize(("count", "axis"), [(200, 1), (200, -1), (1500, 0)])
@pytest.mark.slow_in_software
def test_a_concat_of_many_inputs(backend, rng, count, axis):
    parts = []
    for place in range(count):
        shape = [2, 3, 8, 8]
        shape[axis] = 1 + place % 11
        parts.append(random_array(rng, shape))
    fused = gw.fuse(lambda parts: gw.concat([p * i for i, p in enumerate(parts)], axis) + 1)
    expected = np.concat([part * i for i, part in enumerate(parts)], axis) + 1
    assert_array_equal(backend.run(fused, parts), expected)
    bindings = open_device(backend.device).traits.bindings
    a_launch = 200 if bindings is None else min(bindings.buffers // 2, 16)
    assert len(backend.plan(fused, parts).kernels) <= -(-count // a_launch)


LONG_CHAINS = {
    "arithmetic": lambda xp, x, i: xp.maximum(x, -i) if i % 3 else x * 0.99 + 0.01 * (i % 7),
    "residual": lambda xp, x, i: x + xp.abs(x) / -1000,
    "movement": lambda xp, x, i: xp.reshape(xp.permute_dims(x, (1, 0)), (12, 20)) + 1,
    "diamonds": lambda xp, x, i: (x + xp.flip(x, i % 2)) * 0.25 + x * 0.5,
    "concats": lambda xp, x, i: xp.concat([x[:, 1:], -x[:, :1]], axis=1),
}


def run_chain(xp, x, name, length):
    for i in range(length):
        x = LONG_CHAINS[name](xp, x, i)
    return x


@pytest.mark.parametrize("name", LONG_CHAINS)
@pytest.mark.slow_in_software
def test_a_chain_of_500_steps(backend, rng, name):
    x, fused = random_array(rng, (12, 20)), gw.fuse(lambda x: run_chain(gw, x, name, 500))
    assert_array_equal(backend.run(fused, x), run_chain(np, x, name, 500))
    assert name != "arithmetic" or len(backend.plan(fused, x).kernels) == 1
