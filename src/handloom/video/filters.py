"""FFmpeg filter chains, and the one colour space that pictures have inside handloom."""

from collections.abc import Sequence
from fractions import Fraction

import av
from av.filter import Graph

Filter = tuple[str, dict[str, str]]

TO_BT709 = {"out_color_matrix": "bt709", "out_range": "tv"}
TO_YUV: list[Filter] = [("scale", TO_BT709), ("format", {"pix_fmts": "yuv420p"})]
TO_RGB: list[Filter] = [("scale", {"in_color_matrix": "bt709", "in_range": "tv"}), ("format", {"pix_fmts": "rgb24"})]


class Chain:
    """One frame in, one out. The graph is built at the first frame, and again if the frames change size."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        self.filters = filters
        self.layout: tuple[int, int, str] | None = None

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        layout = (frame.width, frame.height, frame.format.name)
        if layout != self.layout:
            self.layout, self.graph = layout, Graph()
            source = self.graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
            )
            nodes = [self.graph.add(name, None, threads="1", **options) for name, options in self.filters]
            self.graph.link_nodes(source, *nodes, self.graph.add("buffersink")).configure()
        self.graph.vpush(frame)
        return self.graph.vpull()
