"""What a program under `with-card` can ask of the stand-in, and do to it."""

import contextlib
import ctypes
from collections.abc import Iterator

LIBRARY = ctypes.CDLL("libcuda.so.1")


class Counts(ctypes.Structure):
    """What has happened on a card in this process. native/card.h has the same fields."""

    _fields_ = (
        ("own_launches", ctypes.c_long),
        ("libtorch_launches", ctypes.c_long),
        ("cublas_launches", ctypes.c_long),
        ("waits", ctypes.c_long),
        ("allocations", ctypes.c_long),
        # The allocations that found no memory.
        ("refusals", ctypes.c_long),
        # By libtorch, which needs NVRTC for some of its operators.
        ("kernels_compiled", ctypes.c_long),
        ("tf32_products", ctypes.c_long),
        ("used_bytes", ctypes.c_long),
        ("peak_bytes", ctypes.c_long),
        ("capacity_bytes", ctypes.c_long),
    )

    @property
    def launches(self) -> int:
        return int(self.own_launches + self.libtorch_launches + self.cublas_launches)


LIBRARY.stand_in_counts.restype = ctypes.POINTER(Counts)


def counts(card: int = 0) -> Counts:
    """A card's counts as they are now."""
    return Counts.from_buffer_copy(_live_counts(card))


def reset_peak(card: int = 0) -> None:
    """Makes `peak_bytes` the most that is used from now on."""
    live = _live_counts(card)
    live.peak_bytes = live.used_bytes


@contextlib.contextmanager
def only_free(free_bytes: int, card: int = 0) -> Iterator[None]:
    """Takes all but this much of a card's free memory for a while, as another process might."""
    live = _live_counts(card)
    capacity_bytes = live.capacity_bytes
    live.capacity_bytes = live.used_bytes + free_bytes
    try:
        yield
    finally:
        live.capacity_bytes = capacity_bytes


def refuse_allocation(after: int, card: int = 0) -> None:
    """Refuses one allocation, after so many more. With PYTORCH_NO_CUDA_MEMORY_CACHING=1, every tensor is one."""
    LIBRARY.stand_in_doom_allocation(card, ctypes.c_long(counts(card).allocations + after))


def _live_counts(card: int) -> Counts:
    pointer = LIBRARY.stand_in_counts(card)
    if not pointer:
        raise IndexError(f"this process sees no card {card}")
    live: Counts = pointer.contents
    return live
