"""Counting the passes that a fit makes over its rows, and showing their progress."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


class PassLog:
    """The one thing that reading a source changes."""

    def __init__(self, progress: bool = False, count: int = 0) -> None:
        self.progress, self.count = progress, count

    def begin(self) -> str:
        """Count a pass, and give its title."""
        self.count += 1
        return f"PCA, pass {self.count}"

    def watch(self, items: Iterable[T], total: int | None = None) -> Iterable[T]:
        """Count a pass over `items`, and show its progress if that was asked for."""
        title = self.begin()
        if not self.progress:
            return items
        from tqdm.auto import tqdm  # takes longer to import than the rest of the package

        return tqdm(items, title, total)
