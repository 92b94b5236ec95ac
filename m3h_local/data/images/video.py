"""Takes frames from a short video that is held in memory. Its sound is never read."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from PIL import Image

from m3h_local import limits
from m3h_local.errors import RowError

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

# By how their files begin. Left to guess, FFmpeg would also take playlists, which name other files.
_CONTAINERS = {
    "mov": rb"....(ftyp(iso|m?mp4|M4V|qt|avc|dash|3g|MSNV|XAVC)|moov|mdat|wide)",
    "matroska": rb"\x1a\x45\xdf\xa3",
}
_TOO_LARGE = (
    f"the video is over the limit of {limits.VIDEO_SECONDS} seconds, {limits.VIDEO_FRAMES:,} frames or "
    f"{limits.VIDEO_PIXELS:,} pixels a frame"
)


def container_of(content: bytes) -> str | None:
    """FFmpeg's name for its format, if it is a video."""
    return next((name for name, start in _CONTAINERS.items() if re.match(start, content, re.DOTALL)), None)


@dataclass(frozen=True)
class Video:
    stream: "VideoStream"
    # Its frames, still compressed, in the order in which they are decoded.
    packets: Sequence["Packet[Any]"]
    # When each frame is shown, in the stream's own unit of time.
    times: Sequence[int]

    def frames(self) -> Iterator[Image.Image]:
        return map(_upright, self._decoded(0))

    def frame_at(self, share: float) -> Image.Image:
        """The one that is shown after this share of its time."""
        moment = min(self.times) + share * (max(self.times) - min(self.times))
        keys = (at for at, own in enumerate(self.packets) if own.is_keyframe and self.times[at] <= moment)
        return _upright(next(own for own in self._decoded(max(keys, default=0)) if (own.pts or 0) >= moment))

    def _decoded(self, start: int) -> Iterator["VideoFrame"]:
        self.stream.codec_context.flush_buffers()
        for packet in (*self.packets[start:], None):  # The last makes the decoder give up what it holds.
            yield from self.stream.decode(packet)


@contextmanager
def open_video(content: bytes) -> Iterator[Video]:
    """A header may lack the video's length, or misstate it, so the frames are counted."""
    import av

    bounds = {"max_pixels": str(limits.VIDEO_PIXELS)}
    options = bounds | {"protocol_whitelist": "none", "enable_drefs": "0"}
    with av.open(io.BytesIO(content), "r", container_of(content), options, metadata_errors="ignore") as file:
        if not file.streams.video:
            raise ValueError("it is cut short, or has only sound")
        stream, packets, size = file.streams.video[0], [], 0
        stream.codec_context.options = bounds
        for packet in filter(lambda own: own.size, file.demux(stream)):
            packets.append(packet)
            if len(packets) > limits.VIDEO_FRAMES or (size := size + packet.size) > limits.IMAGE_BYTES:
                raise RowError(_TOO_LARGE)
        times = [packet.pts or 0 for packet in packets]
        seconds = (max(times, default=0) - min(times, default=0)) * (stream.time_base or 0)
        if seconds > limits.VIDEO_SECONDS or stream.width * stream.height > limits.VIDEO_PIXELS:
            raise RowError(_TOO_LARGE)
        yield Video(stream, packets, times)


def _upright(frame: "VideoFrame") -> Image.Image:
    picture: Image.Image = frame.to_image()  # type: ignore[no-untyped-call]
    return picture.rotate(frame.rotation, expand=True)
