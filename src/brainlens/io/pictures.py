"""Reading and writing PNG, JPEG, TIFF and BMP pictures.

A picture becomes an image one voxel thick, indexed (column, row, 0), with pixels of size 1.
"""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.dicom import is_dicom, read_dicom_slice

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_TOO_LARGE = (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning)


def read_picture(path: Path, *, labels: bool = False) -> Image:
    """The picture as viewers show it, in gray. With `labels`, a palette's indices are kept."""
    try:
        with warnings.catch_warnings(action="error", category=_TOO_LARGE[1]):
            opened = PIL.Image.open(path)
        with opened:
            if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                raise InputError(f"{path} is a stack of pictures. Save each one as its own file.")
            picture = PIL.ImageOps.exif_transpose(opened)
    except _TOO_LARGE as error:
        limit = PIL.Image.MAX_IMAGE_PIXELS
        raise InputError(f"{path} is too large. The limit is {limit:,} pixels.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read; it may be empty or damaged: {error}") from error
    if not picture.mode.startswith(("I", "F", "P") if labels else ("I", "F")):
        black = PIL.Image.new("RGBA", picture.size, "black")
        picture = PIL.Image.alpha_composite(black, picture.convert("RGBA")).convert("L")
    return Image(np.asarray(picture).T[:, :, None], np.eye(4))


def read_slice(path: Path) -> tuple[Image, dict[str, Any]]:
    """A picture or one DICOM slice, and for the second its tags."""
    if not path.name.lower().endswith(PICTURE_SUFFIXES) and is_dicom(path):
        return read_dicom_slice(path)
    return read_picture(path), {}


def picture_description(path: Path) -> str:
    with PIL.Image.open(path) as picture:
        return picture.info.get("Description", "")


def png_bytes(image: Image, description: str = "") -> bytes:
    text, content = PIL.PngImagePlugin.PngInfo(), io.BytesIO()
    text.add_text("Description", description)
    PIL.Image.fromarray(image.data[:, :, 0].T).save(content, "PNG", pnginfo=text)
    return content.getvalue()
