"""Redraw the pictures in docs/images by running the pages that show them: python docs/draw.py"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent
PAGES = (
    "plots.md",
    "robust.md",
    "kernel-pca.md",
    "when-pca-fails.md",
    "examples/iris.md",
    "examples/messy-table.md",
    "examples/process.md",
    "examples/dinov2.md",
)

if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams["savefig.dpi"] = 110
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in PAGES:
            blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
            exec("\n".join(blocks), {})
        for picture in Path().glob("*.png"):  # a palette makes the files a third of the size
            small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "images" / picture.name, optimize=True)
        for photo in Path().glob("*.jpg"):
            shutil.copy(photo, DOCS / "images")
