import av
import numpy as np

from handloom.video.remux import Excerpt, Splicer
from handloom.video.write import KEYFRAME_EVERY, FromRgb, write
from tests.footage import numbered, numbers, pictures


def test_written_video_is_constant_rate_and_fit_for_a_browser(tmp_path):
    path = tmp_path / "out.mp4"
    write(path, map(FromRgb(), map(numbered, range(35))), 25)
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 25)
        packets = [packet for packet in container.demux() if packet.size]
        assert [packet.pts * stream.time_base * 25 for packet in packets] == list(range(35))
        assert [packet.is_keyframe for packet in packets] == [row % KEYFRAME_EVERY == 0 for row in range(35)]
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_splicing_and_cutting_keep_every_pixel(tmp_path):
    joined = Splicer(tmp_path / "joined.mp4", 30)
    for first, count in ((0, 13), (100, 27), (200, 5)):
        write(tmp_path / f"{first}.mp4", map(FromRgb(), map(numbered, range(first, first + count))), 30)
        joined.append(Excerpt(tmp_path / f"{first}.mp4", 0, count))
    joined.close()
    assert numbers(tmp_path / "joined.mp4") == [*range(13), *range(100, 127), *range(200, 205)]
    part = Splicer(tmp_path / "part.mp4", 30)
    part.append(Excerpt(tmp_path / "joined.mp4", 13, 27))
    part.close()
    assert np.array_equal(pictures(tmp_path / "part.mp4"), pictures(tmp_path / "100.mp4"))
