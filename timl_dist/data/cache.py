"""Keeps the latest chunks in memory, and fetches others in the background."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from timl_dist.data.frames import Values


class ChunkCache:
    """A chunk that is on its way counts towards the capacity."""

    def __init__(self, load: Callable[[int], Values], capacity: int, readers: int) -> None:
        self._load, self._capacity, self._readers = load, capacity, ThreadPoolExecutor(readers, "timl-reader")
        self._chunks: OrderedDict[int, Future[Values]] = OrderedDict()

    def request(self, numbers: Sequence[int]) -> None:
        """Starts on as many of these chunks as there is room for."""
        chunks, wanted = self._chunks, numbers[: self._capacity]
        for number in wanted:
            if number not in chunks:
                chunks[number] = self._readers.submit(self._load, number)
            chunks.move_to_end(number)
        while len(chunks) > self._capacity:
            chunks.popitem(last=False)[1].cancel()

    def each(self, numbers: Sequence[int]) -> Iterator[Values]:
        for start in range(0, len(numbers), self._capacity):
            self.request(window := numbers[start : start + self._capacity])
            for number in window:
                try:
                    chunk = self._chunks[number].result()
                except Exception:
                    del self._chunks[number]  # the next attempt may succeed
                    raise
                yield chunk
