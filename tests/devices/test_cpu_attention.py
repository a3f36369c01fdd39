"""The CPU's attention loops, replayed from the tape, against attention in blocks by numpy."""

import numpy as np
import pytest
from tapes import replayed

from gpurt.devices.attention import Blank, ScoreMod, in_blocks, new_output
from gpurt.devices.cpu import CpuNamespace, attention


def random_attention(rng):
    samples, shared, group = rng.integers(1, 3, 3)
    queries, keys = rng.choice([1, 2, 6, 13, 70]), rng.choice([1, 17, 64, 131])
    depth, width = rng.choice([1, 32, 70], 2)
    scores = np.array([samples, shared * group, queries, keys])

    def normal(*shape):
        x = np.pad(rng.standard_normal(shape, np.float32), 3, constant_values=np.nan)[
            3:-3, 3:-3, 3:-3, 3:-3
        ]
        return np.asfortranarray(x) if rng.random() < 0.2 else x

    def mask():
        return normal(*np.where(rng.random(4) < 0.5, 1, scores))

    q, bias = normal(*scores[:3], depth), mask()
    q[rng.random(q.shape[:3]) < 0.05] = rng.choice([np.nan, -np.nan, np.inf])
    bias[bias < -1] = -np.inf
    score_mod = ScoreMod(
        scale=int(depth) ** -0.5,
        choice=mask() > 0 if rng.random() < 0.5 else None,
        keep_if=bool(rng.integers(2)),
        fill=rng.choice([-np.inf, -1e4, np.finfo(np.float32).min]).item(),
        bias=bias if rng.random() < 0.5 else None,
        offset=rng.choice([0, -5, 40]).item(),
        left=rng.choice([-1, -1, 0, 9, 2**62]).item(),
        right=rng.choice([-1, -1, 0, 9, 2**62]).item(),
        softcap=rng.choice([0, 0, 0, 2.5]).item(),
        lengths=rng.integers(0, keys + 1, samples) if rng.random() < 0.2 else None,
        blank=Blank(rng.integers(3)),
    )
    return q, normal(samples, shared, keys, depth), normal(samples, shared, keys, width), score_mod


@pytest.mark.parametrize("seed", range(80))
@np.errstate(all="ignore")
def test_the_loops_agree_with_numpy(seed):
    xp = CpuNamespace(2)
    q, k, v, score_mod = random_attention(np.random.default_rng(seed))
    want = new_output(xp, q, v)
    xp.parallel(*in_blocks(xp, q, k, v, score_mod, want, 1 << 16))
    got = replayed(lambda *arrays: attention.attend(xp, *arrays, score_mod), q, k, v)
    np.testing.assert_allclose(got, want, atol=1e-5)
