"""Text that stays readable in small axes: shortened, shrunk, or else left out."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.transforms import Bbox

SMALLEST = 6.0  # in points: smaller text cannot be read in print
_LETTER, _LINE = 0.56, 1.6  # in font sizes: the mean width of a letter, and a generous line
_FEWEST_LETTERS = 12  # of a shortened name
_GAP = np.array([3.0, 0.0])  # in points between two texts. Their boxes have room above and below
_SMALL_AXES = (170, 100)  # in points: narrower or lower axes get smaller text


def size_of(ax: Axes) -> tuple[float, float]:
    """The width and the height in points. A layout may yet change them a little."""
    points = 72 / ax.figure.dpi
    return ax.bbox.width * points, ax.bbox.height * points


def is_small(ax: Axes) -> bool:
    return bool(np.any(np.less(size_of(ax), _SMALL_AXES)))


def font_for(ax: Axes) -> str:
    """The size of names and legends."""
    return "x-small" if is_small(ax) else "small"


def letters_across(ax: Axes, size: str | None = None) -> int:
    """About how many letters fit in the width of the axes."""
    points = FontProperties(size=size or font_for(ax)).get_size_in_points()
    return int(size_of(ax)[0] / (_LETTER * points))


def lines_down(ax: Axes) -> int:
    """How many names fit in the height of the axes, also after a layout has lowered them."""
    return max(int(size_of(ax)[1] / (_LINE * SMALLEST)), 1)


def shortened(names: Sequence[Any], most: int) -> list[str]:
    """Names of about `most` letters that can still be told apart.

    Words that all share at their end or start go first, and then the middle of each long name.
    """
    texts, most = list(map(str, names)), max(most, _FEWEST_LETTERS)
    for _ in ("end", "start"):
        texts = [text[::-1] for text in texts]
        if len(set(texts)) > 1 and max(map(len, texts)) > most:
            same = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
            shared = len("".join(letters[0] for letters in same).rpartition(" ")[0])
            texts = [f"…{text[shared + 1 :]}" if shared else text for text in texts]
    for length in range(most, max(map(len, texts), default=0)):
        for tail in (length // 2, length // 4, 3 * length // 4):
            head = length - tail - 1
            short = [t if len(t) <= length else f"{t[:head]}…{t[-tail:]}" for t in texts]
            if len(set(short)) == len(set(texts)):
                return short
    return texts


class Uncrowded(Artist):
    """Keeps some texts apart each time the figure is drawn, as only then are their places known.

    They shrink until they do not touch. At the smallest size, those that touch are hidden.

    Args:
        ax: The axes to add it to.
        texts: Gives the texts in the order of their places, which tick labels have only then.
        all_or_none: Whether to hide all rather than some.
    """

    zorder = -1  # before the texts themselves

    def __init__(
        self, ax: Axes, texts: Callable[[], Sequence[Text]], all_or_none: bool = False
    ) -> None:
        super().__init__()
        self._texts, self._all_or_none = texts, all_or_none
        self._changed: list[tuple[Text, float, float]] = []  # with the size before and after
        self.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: Any) -> None:
        for text, before, after in self._changed:
            text.set_visible(True)
            if text.get_fontsize() == after:  # or else the user has set another since
                text.set_fontsize(before)
        self._changed = []
        texts = [text for text in self._texts() if text.get_text() and text.get_visible()]
        if not (crowded := _crowded(texts, renderer)):
            return
        sizes = [float(text.get_fontsize()) for text in texts]
        size = max(sizes)
        while crowded and size > SMALLEST:
            size = max(size - 1, SMALLEST)
            for text in texts:
                text.set_fontsize(size)
            crowded = _crowded(texts, renderer)
        self._changed = [(text, before, size) for text, before in zip(texts, sizes, strict=True)]
        for text in texts if crowded and self._all_or_none else crowded:
            text.set_visible(False)


def _crowded(texts: Sequence[Text], renderer: Any) -> list[Text]:
    """Those that touch an earlier one that stays."""
    taken, crowded = np.empty((0, 2, 2)), []
    for text in texts:
        margin = renderer.points_to_pixels(_GAP) * [[-0.5], [0.5]]
        box = (text.get_window_extent(renderer).get_points() + margin)[None]
        if np.any(overlap(box, taken)):
            crowded.append(text)
        else:
            taken = np.concatenate([taken, box])
    return crowded


def overlap(boxes: Any, others: Any) -> Any:
    """The area that each box shares with the others. A box is its two corners."""
    low = np.maximum(boxes[:, None, 0], others[:, 0])
    high = np.minimum(boxes[:, None, 1], others[:, 1])
    return np.maximum(high - low, 0).prod(axis=-1).sum(axis=-1)


def keep_title_above(ax: Axes, artist: Artist) -> None:
    """matplotlib lifts a title over inset axes, so unseen ones follow `artist`."""
    spacer = ax.inset_axes((0, 0, 1, 1), in_layout=False, navigate=False)
    spacer.set_axis_off()
    spacer.set_axes_locator(partial(_place_of, artist))


def _place_of(artist: Artist, spacer: Axes, renderer: Any) -> Bbox:
    return artist.get_window_extent(renderer).transformed(spacer.figure.transSubfigure.inverted())
