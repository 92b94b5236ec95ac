"""Decodes an image file, or a short video, into upright RGB, as a viewer would show it."""

import base64
import hashlib
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFilter, ImageOps, ImageSequence, UnidentifiedImageError
from pillow_heif import register_heif_opener

from m3h_local import limits
from m3h_local.data.images.resize import LONGEST_SIDE, WHOLE_SIDE, shrunk
from m3h_local.data.images.video import container_of, open_video
from m3h_local.errors import RowError, first_line
from m3h_local.records import Meme
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.leases import hold
from m3h_local.runtime.storage.obstacles import make_way

register_heif_opener(thumbnails=False)
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
# By how their files begin.
UNREAD_FORMATS = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\0\0\0\x0cjP  ",
    "an AVI video": rb"RIFF....AVI ",
    "SVG": rb"\s*(<\?xml.{0,300})?<svg",
    "PDF": rb"%PDF",
    "a Photoshop document": rb"8BPS",
}
TOO_MANY_PIXELS = (
    f"the image is over the limit of {limits.IMAGE_PIXELS:,} pixels, or {limits.IMAGE_SIDE:,} a side"
)
# A frame whose tones span less than this shows nothing yet.
BLANK_RANGE = 32
MOST_FRAMES, OPENING_FRAMES = 200, 10
ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
# The moments of an animation that are read for text, as shares of its time.
MOMENTS = (0.35, 0.65, 0.95)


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
    return decode(_content(meme))


def whole_picture(meme: Meme) -> Image.Image:
    held = {} if meme.decoded is None else meme.decoded
    if meme.image_hash not in held:
        held[meme.image_hash] = shrunk(picture_of(meme), WHOLE_SIDE)
    return held[meme.image_hash]


def frames_of(meme: Meme) -> list[Image.Image]:
    """Its picture and, of an animation, the few other frames in which a caption may have appeared."""
    content = _content(meme)
    shown = decode(content)
    if meme.decoded is not None:
        meme.decoded[meme.image_hash] = shrunk(shown, WHOLE_SIDE)
    with suppress(Exception):
        return [shown, *(own for own in _later_frames(content) if own.tobytes() != shown.tobytes())]
    return [shown]


def decode(content: bytes) -> Image.Image:
    try:
        return _decoded(content)
    except (RowError, MemoryError):
        raise
    except UnidentifiedImageError:
        for kind, start in UNREAD_FORMATS.items():
            if re.match(start, content, re.DOTALL):
                raise RowError(
                    f"the file is {kind}, which m3h does not read; save it as PNG or JPEG"
                ) from None
        raise RowError("the file is empty or not an image") from None
    except Image.DecompressionBombError:
        raise RowError(TOO_MANY_PIXELS) from None
    except Exception as error:  # Each of Pillow's decoders raises its own types.
        if whole := _lacking_only_its_end(content):
            return whole
        kind = "file is a video that" if container_of(content) else "image"
        cause = getattr(error, "strerror", None) or first_line(error)
        raise RowError(f"the {kind} cannot be read: {cause}") from error


def holds_picture(path: Path) -> bool:
    with suppress(Exception):
        if path.is_file() and path.stat().st_size <= limits.IMAGE_BYTES:
            with path.open("rb") as file:
                # Sound alone comes in the same containers, under extensions of its own.
                return bool((not path.suffix and container_of(file.read(12))) or _open(file))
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
    path = make_way(cache, f"images/{content_hash(image)}")
    hold(cache, "images")
    if not path.exists() or path.read_bytes() != image:
        with staged(path) as draft:
            draft.write_bytes(image)
    return path


def _content(meme: Meme) -> bytes:
    """From its own file or, if that has gone or changed, from a copy."""
    failure = None
    for path in filter(None, chain([meme.image], meme.copies)):
        try:
            # Results are stored under the hash, so those of another picture must never be.
            if content_hash(content := read_image_file(path)) == meme.image_hash:
                return content
            raise RowError("its image changed while the command ran")
        except RowError as error:
            failure = failure or error
    raise failure or RowError("its picture is not at hand")


def _decoded(content: bytes) -> Image.Image:
    if container_of(content):
        with open_video(content) as video:
            return _main_frame(zip(_within_limits(video.frames()), repeat(1)))
    with _open(io.BytesIO(content)) as image:
        if image.width * image.height > limits.IMAGE_PIXELS or max(image.size) > limits.IMAGE_SIDE:
            raise RowError(TOO_MANY_PIXELS)
        # A JPEG can be decoded at half its size or less. A tall comic is read in strips, and needs it all.
        if (scale := LONGEST_SIDE / max(image.size)) < 1 and image.height < 2 * image.width:
            image.draft(None, (round(scale * image.width) or 1, round(scale * image.height) or 1))
        is_animation = getattr(image, "is_animated", False) and image.format not in ("MPO", "HEIF")
        return _main_frame(_frames(image)) if is_animation else _to_rgb(image)


def _lacking_only_its_end(content: bytes) -> Image.Image | None:
    """A JPEG that is cut short decodes to other pixels for other endings. One that has them all does not."""
    if content.startswith(b"\xff\xd8"):
        with suppress(Exception):
            one, other = (_decoded(content + filler * 4096 + b"\xff\xd9") for filler in (b"\x00", b"\xa5"))
            return one if one.tobytes() == other.tobytes() else None
    return None


def _open(file: IO[bytes]) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=FORMATS)


def _within_limits(frames: Iterable[Image.Image]) -> Iterator[Image.Image]:
    budget = limits.IMAGE_PIXELS
    for frame in islice(frames, MOST_FRAMES):
        budget -= frame.width * frame.height
        if budget < 0 or max(frame.size) > limits.IMAGE_SIDE:
            return
        yield frame


def _frames(image: Image.Image) -> Iterator[tuple[Image.Image, float]]:
    """Each with the time for which it is shown."""
    for frame in _within_limits(ImageSequence.Iterator(image)):
        frame.load()
        yield frame, max(frame.info.get("duration") or 0, 1)


def _main_frame(frames: Iterable[tuple[Image.Image, float]]) -> Image.Image:
    """The first that is not blank, unless one soon after it is shown far longer."""
    best, longest, seen = None, 0.0, 0
    for frame, duration in frames:
        if duration > 2 * longest:
            picture = _to_rgb(frame)
            if np.ptp(np.asarray(picture.convert("L"))) >= BLANK_RANGE:
                best, longest = picture, duration
            best = best or picture
        if (seen := seen + bool(longest)) == OPENING_FRAMES:
            break
    if best is None:
        raise ValueError("it has no whole frame")
    return best


def _later_frames(content: bytes) -> Iterator[Image.Image]:
    if container_of(content):
        with open_video(content) as video:
            yield from map(video.frame_at, MOMENTS)
        return
    with _open(io.BytesIO(content)) as image:
        # A camera's JPEG may hold a preview or a depth map as its second frame.
        if getattr(image, "is_animated", False) and image.format in ANIMATIONS:
            ends = np.cumsum([duration for _, duration in _frames(image)])
            for number in np.unique(np.searchsorted(ends, np.multiply(MOMENTS, ends[-1]))):
                image.seek(int(number))
                yield _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)  # A copy, which outlives the file.
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values to white.
        tones = np.asarray(image)
        image = Image.fromarray((tones >> 8 if tones.max() > 255 else tones).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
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
