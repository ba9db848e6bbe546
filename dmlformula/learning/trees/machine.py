"""What the tree kernels need and numba lacks: a few vector instructions and a tiny generator.

The instructions are written in LLVM's portable form, so they compile for any processor.
They and ``runtime/jit.py`` rest on numba's internals, which is why its version has a ceiling.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...arrays import Ints
from ...runtime.jit import kernel

# No tree kernel allocates, so none needs reference counts, which cost more than a small node does.
entry = kernel(_nrt=False, no_cfunc_wrapper=True)
# Kernels that Python never calls compile faster without the wrapper that unpacks its objects.
inner = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)

_BYTE, _LANE, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_WORD, 2)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """Point at item ``arguments[1]`` of the array ``arguments[0]``, read as items of a kind."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, kind.as_pointer()), [index])


@intrinsic
def add_pair(typing: Any, pairs: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to items ``2 * index`` and ``2 * index + 1`` of an int64 array in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _address(context, builder, signature, arguments, _PAIR)
        pair = _PAIR(ir.Undefined)
        for lane, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, _LANE(lane))
        builder.store(builder.add(builder.load(target, align=8), pair), target, align=8)

    return types.void(pairs, index, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading ``array.flat[index]`` of a C-ordered array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = context.get_data_type(array.dtype)
        address = _address(context, builder, signature, arguments, item)
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _LANE, _LANE, _LANE])
        function = builder.module.declare_intrinsic("llvm.prefetch", kind.args[:1], kind)
        # For reading, into every level of the cache, as data.
        builder.call(function, [builder.bitcast(address, kind.args[0]), *map(_LANE, (0, 3, 1))])

    return types.void(array, index), generate


@intrinsic
def take_flags(typing: Any, flags: Any, word: Any) -> Any:
    """Clear the bytes ``flags[64 * word:][:64]`` and return a bit for each that was set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(_BYTE, 64)
        address = _address(context, builder, signature, arguments, kind)
        raised = builder.icmp_unsigned("!=", builder.load(address, align=1), kind(None))
        builder.store(kind(None), address, align=1)
        return builder.bitcast(raised, _WORD)

    return types.int64(flags, word), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a number other than zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@inner
def draw(state: Ints, bound: int) -> Any:
    """Draw from ``range(bound)``, below 2**31, and advance ``state[0]`` (SplitMix64)."""
    z = state[0] + np.uint64(0x9E3779B97F4A7C15)
    state[0] = z
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((z >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))
