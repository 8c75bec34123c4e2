"""Single frames of a file, as stored, with no more seeking or decoding than they need."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream
from jaxtyping import Int

from handloom.errors import COPY_AGAIN, BadInput
from handloom.video.packets import NO_FRAME
from handloom.video.probe import main_stream, open_container


class Decoder(ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.container = self.enter_context(open_container(path))
        self.stream: VideoStream = main_stream(self.container)
        self.stream.codec_context.thread_count = 1  # workers are the unit of parallelism
        self.decoded, self.at = self.container.decode(self.stream), NO_FRAME

    def frames(self, routes: Int[np.ndarray, "row 3"], rows: Int[np.ndarray, " row"]) -> Iterator[av.VideoFrame]:
        """`routes` are those of `Packets`. `rows` only name a damaged frame, in the `BadInput` that it raises."""
        for (pts, keyframe, before_keyframe), row in zip(routes.tolist(), rows.tolist(), strict=True):
            at, self.at = self.at, np.iinfo(np.int64).max  # after a failure, the next call must seek
            try:
                if not before_keyframe <= at < pts:
                    self.container.seek(keyframe, stream=self.stream)
                    self.decoded = self.container.decode(self.stream)
                found = next((each for each in self.decoded if each.pts is not None and each.pts >= pts), None)
            except av.FFmpegError:
                found = None
            if found is None or found.pts != pts or found.is_corrupt:
                raise BadInput("decoding", f"does not decode at frame {row}. {COPY_AGAIN}")
            self.at = pts
            yield found
