"""Reads what earlier versions of the run's format stored."""

from m3h_local.heads.linear.kernel_ridge import Arrays

# Versions 1 and 2 numbered their blocks.
_BLOCKS = {
    "vectors.0": "text_embedding",
    "vectors.1": "reasoning_embedding",
    "states.0": "text_states",
    "states.1": "reasoning_states",
}


def with_named_blocks(arrays: Arrays) -> Arrays:
    """The order is kept, so the kernels are summed as they were and the scores agree to the last digit."""
    named = {f"scaling.{_BLOCKS[f'states.{part}']}": arrays["scaling"][:, part] for part in range(2)}
    for name, array in arrays.items():
        kind, _, block = name.partition(".")
        named[f"{kind}.{_BLOCKS[block]}" if block in _BLOCKS else name] = array
    return named
