"""The hash by which CatBoost knows a category: the low half of CityHash64, in its first version.

Later versions of CityHash, which other libraries ship, give other values. Numba compiles these
very functions, so they keep to what it knows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

u32: Any = np.uint32
u64: Any = np.uint64

_K0, _K1 = u64(0xC3A5C85C97CB3127), u64(0xB492B66FBE98F273)
_K2, _K3 = u64(0x9AE16A3B2F90404F), u64(0xC949D7C7509E6557)
_PAIR = u64(0x9DDFEA08EB382D69)


def hash_all(offsets: Any, data: Any, out: Any) -> None:
    for i in range(len(out)):
        # Offsets come from the caller, so they are clamped, never trusted.
        end = min(max(int(offsets[i + 1]), 0), len(data))
        begin = min(max(int(offsets[i]), 0), end)
        if end - begin <= 16:
            out[i] = u32(_up_to_16(data, begin, end))
        elif end - begin <= 32:
            out[i] = u32(_up_to_32(data, begin, end))
        elif end - begin <= 64:
            out[i] = u32(_up_to_64(data, begin, end))
        else:
            out[i] = u32(_longer(data, begin, end))


def _word(data: Any, at: int) -> Any:
    """The 8 bytes from `at` on."""
    return u64(int.from_bytes(data[at : at + 8], "little"))


def _half_word(data: Any, at: int) -> Any:
    return u64(data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24)


def _turned(x: Any, bits: int) -> Any:
    """To the right."""
    return x >> u64(bits) | x << u64(64 - bits)


def _folded(x: Any) -> Any:
    return x ^ x >> u64(47)


def _pair(low: Any, high: Any) -> Any:
    return _folded((high ^ _folded((low ^ high) * _PAIR)) * _PAIR) * _PAIR


def _up_to_16(data: Any, begin: int, end: int) -> Any:
    length = u64(end - begin)
    if length > 8:
        last = _word(data, end - 8)
        return _pair(_word(data, begin), _turned(last + length, end - begin)) ^ last
    if length >= 4:
        return _pair(length + (_half_word(data, begin) << u64(3)), _half_word(data, end - 4))
    if length == 0:
        return _K2
    front = u64(data[begin]) + (u64(data[(begin + end) // 2]) << u64(8))
    back = length + (u64(data[end - 1]) << u64(2))
    return _folded(front * _K2 ^ back * _K3) * _K2


def _up_to_32(data: Any, begin: int, end: int) -> Any:
    first, second = _word(data, begin) * _K1, _word(data, begin + 8)
    last = _word(data, end - 8) * _K2
    low = _turned(first - second, 43) + _turned(last, 30) + _word(data, end - 16) * _K0
    return _pair(low, first + _turned(second ^ _K3, 20) - last + u64(end - begin))


def _up_to_64(data: Any, begin: int, end: int) -> Any:
    seed = (u64(end - begin) + _word(data, end - 16)) * _K0
    head_sum, head_mix = _half(data, begin, seed)
    tail_sum, tail_mix = _half(data, end - 32, _word(data, begin + 16))
    mixed = _folded((head_sum + tail_mix) * _K2 + (tail_sum + head_mix) * _K0)
    return _folded(mixed * _K0 + head_mix) * _K2


def _half(data: Any, at: int, seed: Any) -> Any:
    """The sum of a seed and four words, and a mix of the sums on the way."""
    one = seed + _word(data, at)
    two = one + _word(data, at + 8)
    three, last = two + _word(data, at + 16), _word(data, at + 24)
    mix = _turned(one + last, 52) + _turned(one, 37) + _turned(two, 7) + _turned(three, 31)
    return three + last, mix


def _block(data: Any, at: int, seed: Any, other_seed: Any) -> Any:
    """Like `_half`, for the strings that are longer."""
    one, last = seed + _word(data, at), _word(data, at + 24)
    three = one + _word(data, at + 8) + _word(data, at + 16)
    return three + last, _turned(other_seed + one + last, 21) + _turned(three, 44) + one


def _longer(data: Any, begin: int, end: int) -> Any:
    """The last 64 bytes seed the state, which then takes in 64 at a time from the start."""
    length, y = u64(end - begin), _word(data, end - 16) ^ _K1
    v, w = _block(data, end - 64, length, y), _block(data, end - 32, length * _K1, _K0)
    z = (_word(data, end - 56) ^ _K0) + _folded(v[1]) * _K1
    x, y = _turned(z + _word(data, begin), 39) * _K1, _turned(y, 33) * _K1
    for at in range(begin, end - 64, 64):
        mixed = _turned(x + y + v[0] + _word(data, at + 16), 37) * _K1 ^ w[1]
        y = _turned(y + v[1] + _word(data, at + 48), 42) * _K1 ^ v[0]
        x, z = _turned(z ^ w[0], 33), mixed
        v, w = _block(data, at, v[1] * _K1, z + w[0]), _block(data, at + 32, x + w[1], y)
    return _pair(_pair(v[0], w[0]) + _folded(y) * _K1 + z, _pair(v[1], w[1]) + x)
