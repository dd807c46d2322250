"""Video, through PyAV. It is written as FFV1 in Matroska, since the usual codecs alter every value."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.errors import InputError
from unspeck.io.image_file import Frames, ImageFile, NoPicturesError, Request, check_frames, reading
from unspeck.io.pieces import Tape
from unspeck.io.stored import SlabSource

# A playlist under a video's name would have FFmpeg read other files, or the network.
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts", "protocol_whitelist": "none"}
LOSSLESS = {"ffv1", "rawvideo", "huffyuv", "ffvhuff", "png", "utvideo", "qtrle"}
# By channels and bytes a value: the pixel format of arrays, and the one that FFV1 takes for it.
PIXELS = {
    (1, 1): ("gray", "gray"),
    (1, 2): ("gray16le", "gray16le"),
    (3, 1): ("rgb24", "bgr0"),
    (3, 2): ("rgb48le", "rgb48le"),
    (4, 1): ("rgba", "bgra"),
    (4, 2): ("rgba64le", "rgba64le"),
}
DEEP_GREYS = ("gray9le", "gray10le", "gray12le", "gray14le")
SLACK_SECONDS = 0.25


@contextmanager
def open_video(path: Path) -> Iterator[Any]:
    with path.open("rb") as stream:
        try:
            with av.open(stream, "r", container_options=OPTIONS) as container:
                yield container
        except av.FFmpegError as error:  # some of these pass for the system's errors
            raise ValueError(error.strerror) from error


class VideoSource(SlabSource):
    rotation = 0

    def __init__(self, path: Path, container: Any, stream: Any) -> None:
        self.index, stored = stream.index, stream.codec_context.format
        if stored is None:
            raise ValueError("its codec is unknown")
        channels = 4 if any(part.is_alpha for part in stored.components) else 1 if "gray" in stored.name else 3
        bits = max(part.bits for part in stored.components)
        if bits > 16:
            raise InputError(f"{path} has {bits} bits a value. Export it as a TIFF stack.")
        size = 1 + (bits > 8)
        self.pixels = (stored.name,) * 2 if stored.name in DEEP_GREYS else PIXELS[channels, size]
        self.ceiling = 2**bits - 1 if stored.name in DEEP_GREYS else None
        frame = (stream.codec_context.height, stream.codec_context.width, channels)[: 2 + (channels > 1)]

        def describe(frames: int) -> None:
            layout = Layout((frames, *frame), "TYXS"[: len(frame) + 1])
            SlabSource.__init__(self, path, layout, np.dtype(f"u{size}"), int(channels == 4))

        describe(stream.frames or 1)  # what the header claims meets the limits before anything is decoded
        self.times = self._survey(container, stream)
        describe(len(self.times))
        self.timed = None not in self.times and all(early < late for early, late in pairwise(self.times))
        self.set_depth(len(self))

    def _survey(self, container: Any, stream: Any) -> list[int]:
        """Each frame's time. Headers often give no count of frames, or a wrong one."""
        times: list[int] = []
        end = 0.0
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            for frame in packet.decode() if packet.stream.index == self.index else ():
                if (frame.height, frame.width) != self.shape[1:3]:
                    raise InputError(f"{self.path} changes size midway. Cut it there.")
                if packet.is_corrupt or frame.is_corrupt:
                    raise EOFError(f"frame {len(times)} is incomplete")
                times.append(frame.pts)
                self.rotation = frame.rotation
                check_frames(self.path, len(times))
        if not times or end + SLACK_SECONDS + 1 / (stream.guessed_rate or 1) < (container.duration or 0) / av.time_base:
            raise EOFError("frames are missing")
        return times

    def decode(self, frames: slice) -> NDArray:
        count = frames.stop - frames.start
        found = self._decoded(frames, seek=True) if self.timed and frames.start else []
        if len(found) < count:  # some containers seek past the frame that was asked for
            found = self._decoded(frames, seek=False)
        return np.stack(found).reshape(count, *self.shape[1:])

    def _decoded(self, frames: slice, seek: bool) -> list[NDArray]:
        with open_video(self.path) as container:
            stream, times = container.streams[self.index], self.times[frames]
            if seek:
                container.seek(times[0], stream=stream)
                later = (frame for frame in container.decode(stream) if frame.pts is not None and frame.pts >= times[0])
                wanted: Iterator = (frame for time, frame in zip(times, later, strict=False) if frame.pts == time)
            else:
                wanted = islice(container.decode(stream), frames.start, frames.stop)
            return [frame.to_ndarray(format=self.pixels[0]) for frame in wanted]


class VideoFile(ImageFile):
    format = "video"
    sources: list[VideoSource]
    output_suffix = mask_suffix = ".mkv"

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with open_video(path) as container:
            stream = container.streams.best("video")
            if stream is None:
                raise NoPicturesError(f"{path} holds no video. Give a file that does.")
            self.lossy = (
                stream.codec_context.format is None or stream.codec_context.codec.canonical_name not in LOSSLESS
            )
            self.kept = [f"sound track {track.index}" for track in container.streams.audio]
            others = (track for track in container.streams if track.type != "audio" and track.index != stream.index)
            self.dropped = [f"{track.type} track {track.index}" for track in others]
            self.sources = [VideoSource(path, container, stream)]

    def write(self, target: Path, frames: Frames) -> None:
        self._write(target, self._whole(frames, self.sources[0].shape[3]), self.sources[0].pixels, sound=True)

    def write_mask(self, target: Path, frames: Frames) -> None:
        marks = (frame * np.uint8(255) for frame in self._whole(frames, self.sources[0].kind.channels))
        self._write(target, marks, PIXELS[self.sources[0].kind.channels, 1], sound=False)

    def _whole(self, frames: Frames, channels: int) -> Frames:
        tape, (count, height, width, _) = Tape(frames), self.sources[0].shape
        return (tape.take((height, width, channels)) for _ in range(count))

    def _write(self, target: Path, frames: Frames, pixels: tuple[str, str], sound: bool) -> None:
        with target.open("wb") as file, av.open(file, "w", format="matroska") as output, open_video(self.path) as given:
            output.metadata.update(given.metadata)
            video = self._add_video(output, given.streams[self.sources[0].index], pixels[1])
            try:
                tracks = {old.index: output.add_stream_from_template(old) for old in given.streams.audio if sound}
                packets = self._encoded(video, frames, pixels[0]), self._sound(given, tracks)
                for packet in heapq.merge(*packets, key=lambda packet: packet.dts * packet.time_base):
                    output.mux(packet)
            except InputError:
                raise
            except (ValueError, av.FFmpegError) as error:
                raise InputError(
                    f"{self.path} cannot be written as Matroska ({error}). Remove its sound, or export a TIFF stack."
                ) from error

    def _add_video(self, output: Any, old: Any, pixels: str) -> Any:
        source, rate = self.sources[0], old.guessed_rate or Fraction(25)
        video = output.add_stream("ffv1", rate=rate)
        codec = video.codec_context
        codec.height, codec.width, codec.pix_fmt = *source.shape[1:3], pixels
        codec.time_base = old.time_base if source.timed else 1 / rate
        codec.color_primaries = old.codec_context.color_primaries
        codec.color_trc = old.codec_context.color_trc
        if old.sample_aspect_ratio:
            codec.sample_aspect_ratio = old.sample_aspect_ratio
        if source.rotation:
            video.set_display_rotation(source.rotation)
        video.metadata.update(old.metadata)
        return video

    def _encoded(self, video: Any, frames: Frames, pixels: str) -> Iterator[Any]:
        source, unit = self.sources[0], video.codec_context.time_base
        for time in source.times if source.timed else range(len(source)):
            values = np.ascontiguousarray(next(frames))
            frame = av.VideoFrame.from_ndarray(values[..., 0] if values.shape[-1] == 1 else values, format=pixels)
            frame.pts, frame.time_base = time, unit
            yield from video.encode(frame)
        yield from video.encode(None)

    def _sound(self, given: Any, tracks: dict[int, Any]) -> Iterator[Any]:
        with reading(self.path):
            for packet in given.demux(*given.streams.audio) if tracks else ():
                if packet.dts is not None:
                    packet.stream = tracks[packet.stream.index]
                    yield packet
