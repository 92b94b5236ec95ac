"""Decodes an image file into upright RGB, as a viewer would show it."""

import base64
import hashlib
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFilter, ImageOps, ImageSequence, UnidentifiedImageError

from m3h_local import limits
from m3h_local.data.images.resize import shrunk
from m3h_local.errors import RowError, first_line
from m3h_local.records import Meme
from m3h_local.storage.atomic import staged

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
TOO_MANY_PIXELS = (
    f"the image is over the limit of {limits.IMAGE_PIXELS:,} pixels, or {limits.IMAGE_SIDE:,} a side"
)
# A frame whose tones span less than this shows nothing yet.
BLANK_RANGE = 32
MOST_FRAMES = 200


def read_image_file(path: str | Path) -> bytes:
    path = Path(path)
    try:
        if path.stat().st_size > limits.IMAGE_BYTES:
            raise RowError(f"the image is over the limit of {limits.IMAGE_BYTES:,} bytes")
        if not path.is_file():  # Reading a pipe would never end.
            raise RowError("its image is not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise RowError(f"its image cannot be read: {error.strerror}") from error


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def picture_of(meme: Meme) -> Image.Image:
    content = read_image_file(str(meme.image))
    # Results are stored under the hash, so those of another picture must never be.
    if content_hash(content) != meme.image_hash:
        raise RowError("its image changed while the command ran")
    return decode(content)


def decode(content: bytes) -> Image.Image:
    try:
        with _open(io.BytesIO(content)) as image:
            return _first_shown_frame(image)
    except (RowError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise RowError("the file is empty or not an image") from None
    except Image.DecompressionBombError:
        raise RowError(TOO_MANY_PIXELS) from None
    except Exception as error:  # Each of Pillow's decoders raises its own types.
        raise RowError(f"the image cannot be read: {first_line(error)}") from error


def holds_picture(path: Path) -> bool:
    with suppress(Exception):
        if path.is_file() and path.stat().st_size <= limits.IMAGE_BYTES:
            with _open(path):
                return True
    return False


def jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    """Encoded anew, so that any reader accepts it and it holds no metadata."""
    buffer = io.BytesIO()
    shrunk(image, side).save(buffer, "JPEG", quality=quality, comment="")
    return buffer.getvalue()


def data_url(image: Image.Image, side: int, quality: int) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg(image, side, quality)).decode()}"


def store_image(image: Image.Image | bytes, cache: Path) -> Path:
    """Give an image held in memory a file, so that stages treat all images alike."""
    if isinstance(image, Image.Image):
        buffer = io.BytesIO()
        _to_rgb(image).save(buffer, format="PNG")
        image = buffer.getvalue()
    path = cache / "images" / content_hash(image)
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(image)
    return path


def _open(file: Path | IO[bytes]) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=FORMATS)


def _first_shown_frame(image: Image.Image) -> Image.Image:
    """An animation may fade in from a blank frame."""
    first, budget = None, limits.IMAGE_PIXELS
    for number, frame in enumerate(ImageSequence.Iterator(image)):
        budget -= frame.width * frame.height
        if budget < 0 or max(frame.size) > limits.IMAGE_SIDE or number == MOST_FRAMES:
            break
        picture = _to_rgb(frame)
        if (
            not getattr(image, "is_animated", False)
            or np.ptp(np.asarray(picture.convert("L"))) >= BLANK_RANGE
        ):
            return picture
        first = first or picture
    if first is None:
        raise RowError(TOO_MANY_PIXELS)
    return first


def _to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values to white.
        tones = np.asarray(image)
        image = Image.fromarray((tones >> 8 if tones.max() > 255 else tones).astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, _background(image)), image).convert("RGB")


def _background(image: Image.Image) -> str:
    """A colour against which whatever borders on the transparent area stands out."""
    outline = image.getchannel("A").filter(ImageFilter.FIND_EDGES)
    tones = image.convert("L").histogram(mask=outline)
    dark, light, few = sum(tones[:96]), sum(tones[160:]), 0.05 * sum(tones)
    if light <= few:
        return "white"
    return "black" if dark <= few else "gray"


def picture_fault(meme: Meme) -> str:
    """Why its picture cannot be read, if it cannot."""
    try:
        picture_of(meme)
    except RowError as error:
        return str(error)
    return ""
