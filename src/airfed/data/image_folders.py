"""A folder of images with a subfolder for each class, as torchvision's `ImageFolder` reads it."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from airfed.core.component import Count, InputPath
from airfed.core.errors import InputError
from airfed.data.files import Files, visible
from airfed.data.samples import Rows, rows_of
from airfed.data.values import require_room

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


class ImageFolder(Files):
    """Your images, in one folder for each class. They are scaled to run from 0 to 1, channels first."""

    kind: Literal["images"] = "images"
    path: InputPath
    """The folder of the classes' folders, or one that holds two such folders named `train` and `test`."""
    task: Literal["classification"] = "classification"
    """The folders are the classes."""
    size: tuple[Count, Count] | None = None
    """The height and width to which every image is resized. Needed if their sizes differ."""

    def subfolders(self) -> dict[str, Path]:
        """Among many classes, a folder "train" of images shows vehicles."""
        inside = super().subfolders()
        holds_classes = "train" in inside and any(entry.is_dir() for entry in visible(inside["train"]))
        return inside if holds_classes or "test" in inside or len(inside) <= 2 else {}

    def read(self) -> Rows:
        given = self.given()
        sets = given if isinstance(given, dict) else {"train": given}
        is_grey = all((pixels == pixels[:, :1]).all() for pixels, _ in sets.values())
        channels = slice(1 if is_grey else 3)
        sets = {name: (pixels[:, channels], labels) for name, (pixels, labels) in sets.items()}
        return rows_of(sets, self.task, self.alike_names)

    def read_set(self, path: Path, name: str) -> Any:
        classes = {folder.name: _images_in(folder) for folder in visible(path) if folder.is_dir()}
        if len(classes) < (1 if name == "test" else 2):
            raise InputError(f"{path} needs a folder of images for each class.")
        files = [file for own in classes.values() for file in own]
        labels = [file.parent.name for file in files]
        first = self._pixels(files[0])
        require_room((len(files), *first.shape), 1)
        images = np.empty((len(files), *first.shape), np.uint8)
        for index, file in enumerate(files):
            pixels = self._pixels(file)
            if pixels.shape != first.shape:
                raise InputError(
                    f"{file} has {pixels.shape[1:]} pixels, but {files[0]} has {first.shape[1:]}. To resize "
                    "all images, write data.size = [height, width]."
                )
            images[index] = pixels
        return images, labels

    def _pixels(self, file: Path) -> np.ndarray:
        """Return the image as a viewer shows it: upright, and in front of white."""
        from PIL import Image, ImageOps

        try:
            with Image.open(file) as stored:
                if stored.mode.startswith(("I", "F")):
                    raise ValueError("it has more than 8 bits a value, so give the samples as arrays")
                upright = (ImageOps.exif_transpose(stored) or stored).convert("RGBA")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{file} cannot be read as an image: {error}.") from error
        image = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
        if self.size:
            require_room((1, *self.size), 3)
            image = image.resize(self.size[::-1], Image.Resampling.BILINEAR)
        return np.moveaxis(np.asarray(image), -1, 0)


def _images_in(folder: Path) -> list[Path]:
    """Folders in a class's folder may be the real classes, of a client or of a set."""
    entries = visible(folder)
    files = [entry for entry in entries if entry.suffix.lower() in _SUFFIXES]
    if not files or any(entry.is_dir() for entry in entries):
        raise InputError(
            f"{folder} is taken for a class, so it must hold images ({', '.join(_SUFFIXES)}) and no folders. "
            "If it is a set, name it with data.path or data.test_path."
        )
    return files
