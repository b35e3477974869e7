"""Images in a folder or a zip file, with a folder for each class, optionally inside a folder for each group."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from timl_dist.data.archives import open_zip
from timl_dist.data.files import Location
from timl_dist.data.schema import ImageStyle
from timl_dist.errors import InputError, require

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
MAX_PIXELS = 64_000_000


class ImageSource:
    def __init__(self, root: Path | zipfile.Path, names: list[str], location: Location) -> None:
        self.root, self.location = root, location
        paths = (PurePosixPath(name) for name in sorted(names))
        self.paths = [
            path
            for path in paths
            if path.suffix.lower() in FORMATS and not any(part.startswith((".", "__MACOSX")) for part in path.parts)
        ]
        require(self.paths, f"{location} holds no images ({', '.join(FORMATS)}).")

    def table(self) -> pd.DataFrame:
        """Each image's path, and the names of the two folders above it."""
        folders = [(Path(str(self.location)).resolve().stem, *path.parent.parts) for path in self.paths]
        label = [parts[-1] if len(parts) > 1 else None for parts in folders]
        group = [parts[-2] if len(parts) > 1 else None for parts in folders]
        return pd.DataFrame({"image": list(map(str, self.paths)), "label": label, "group": group}, dtype="str")

    @contextmanager
    def opened(self, path: str) -> Iterator[Image.Image]:
        try:
            with (
                (self.root / path).open("rb") as file,
                Image.open(file, formats=sorted(set(FORMATS.values()))) as image,
            ):
                require(image.width * image.height <= MAX_PIXELS, f"it has over {MAX_PIXELS:,} pixels.")
                require(image.mode[0] not in "IF", "it has more than 8 bits a channel.")
                yield image
        except (OSError, ValueError, SyntaxError, zipfile.BadZipFile, Image.DecompressionBombError) as error:
            reason = "it is damaged, or no image." if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(f"{self.location}: cannot read {path}: {reason}") from None

    def read(self, path: str, shape: tuple[int, ...], style: ImageStyle) -> NDArray[np.uint8]:
        """Upright, on white where it is transparent, cropped about its centre to the shape, and flattened."""
        with self.opened(path) as image:
            image = ImageOps.exif_transpose(image)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = ImageOps.fit(
                image.convert("L" if shape[0] == 1 else "RGB"), (shape[2], shape[1]), Image.Resampling.LANCZOS
            )
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).ravel()
        return 255 - pixels if style.invert else pixels


@contextmanager
def open_images(location: Location, names: list[str] | None = None) -> Iterator[ImageSource]:
    """`names` spares the search for them."""
    path = Path(str(location))
    require(path.exists(), f"{location} does not exist.")
    if path.is_dir():
        yield ImageSource(path, names or list(_file_names(path)), location)
    else:
        require(zipfile.is_zipfile(path), f"{location} is neither a folder nor a zip file.")
        with open_zip(str(path), location) as archive:
            yield ImageSource(zipfile.Path(archive), names or archive.namelist(), location)


def _file_names(root: Path) -> Iterator[str]:
    """Follows links, but enters no folder twice: a repeated image could be in both a support and its query."""
    entered = {root.resolve()}
    for folder, inner, files in os.walk(root, followlinks=True):
        fresh = {Path(folder, name).resolve(): name for name in sorted(inner, reverse=True)}
        inner[:] = sorted(name for target, name in fresh.items() if target not in entered)
        entered |= set(fresh)
        yield from (Path(folder, name).relative_to(root).as_posix() for name in files)
