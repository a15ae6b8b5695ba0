"""Even samples of frames, and of listings too long to hold."""

from collections.abc import Iterable, Sequence


def spread[Item](items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` items, each from the middle of an equal stretch."""
    number = min(limit, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * number)] for index in range(number)]


def spread_stream[Item](items: Iterable[Item], limit: int) -> list[Item]:
    """The like of `spread` for a stream of unknown length, in bounded memory."""
    kept: list[Item] = []
    stride = 1
    for index, item in enumerate(items):
        if index % stride == 0:
            kept.append(item)
            if len(kept) > 16 * limit:
                kept, stride = kept[::2], 2 * stride
    return spread(kept, limit)
