import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from handloom.errors import BadInput
from handloom.video.probe import probe
from handloom.video.read import read
from handloom.video.tonemap import HLG, PQ, sdr_from_hdr
from handloom.video.write import write
from tests.footage import encode, number_of, numbered, numbers, pictures, set_display_matrix

BARS = np.array([(191, 191, 191), (191, 191, 0), (0, 191, 191), (0, 191, 0), (191, 0, 191), (191, 0, 0), (16, 16, 16)])


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [
        *[("libx264", suffix) for suffix in ("mp4", "mkv", "avi", "ts")],
        ("libx265", "mp4"),
        ("libsvtav1", "mp4"),
        ("libvpx-vp9", "webm"),
        ("mpeg4", "avi"),
    ],
)
def test_asking_for_frame_n_gives_frame_n(tmp_path, codec, suffix):
    path = encode(tmp_path / f"clip.{suffix}", map(numbered, range(260)), codec=codec, options={"g": "40"})
    assert numbers(path) == list(range(260))
    wanted = np.array([200, 200, 3, 259, 0, 119, 120, *np.random.default_rng(0).integers(0, 260, 12)])
    assert numbers(path, wanted) == wanted.tolist()


def test_a_missing_decoder_is_named(tmp_path):
    path = encode(tmp_path / "clip.mov", map(numbered, range(5)), codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"mp4v", b"zzzz").replace(b"esds", b"free"))
    with pytest.raises(BadInput, match="no decoder"):
        probe(path)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda stored: np.rot90(stored, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda stored: np.rot90(stored, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_flagged_video_stands_upright_and_is_written_without_a_flag(tmp_path, matrix, shown):
    stored = np.zeros((64, 128, 3), np.uint8)
    stored[:32, :32] = 255
    path = encode(tmp_path / "phone.mp4", [stored] * 3)
    set_display_matrix(path, *matrix)
    video = probe(path)
    assert (video.height, video.width) == shown(stored).shape[:2]
    write(tmp_path / "out.mp4", read(video), 30)
    assert probe(tmp_path / "out.mp4").turns == ()
    assert np.abs(pictures(tmp_path / "out.mp4")[0].astype(int) - shown(stored)).mean() < 3


def test_pixels_become_square(tmp_path):
    def anamorphic(container, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = encode(tmp_path / "wide.mp4", [numbered(5, (96, 96))], prepare=anamorphic)
    assert pictures(path)[0].shape == (96, 192, 3)


def test_odd_sizes(tmp_path):
    path = encode(tmp_path / "odd.webm", [numbered(77, (193, 95))], codec="libvpx-vp9")
    assert pictures(path)[0].shape == (95, 193, 3)
    assert numbers(path) == [77]


def test_a_falling_rate_keeps_its_duration_and_its_events(tmp_path):
    times_s = np.append(np.arange(60) / 30, 2 + np.arange(20) / 10)
    video = probe(encode(tmp_path / "vfr.mp4", (numbered(round(t * 30)) for t in times_s), times_s=times_s))
    assert video.fps == pytest.approx(30)
    assert video.duration_s == pytest.approx(4, abs=0.07)
    shown = [number_of(picture.rgb) for picture in read(video, video.frames_at(np.arange(118) / 30))]
    assert shown == [row if row < 60 else row // 3 * 3 for row in range(118)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_time_starts_at_zero(tmp_path, suffix):
    path = encode(tmp_path / f"late.{suffix}", map(numbered, range(150)), times_s=5 + np.arange(150) / 30)
    assert probe(path).timestamp_s == pytest.approx(np.arange(150) / 30, abs=1e-3)
    assert numbers(path, np.array([140, 0])) == [140, 0]


def test_frames_that_an_edit_list_hides_stay_hidden(tmp_path):
    path = encode(tmp_path / "trimmed.mp4", map(numbered, range(90)), options={"bf": "0"})
    content = bytearray(path.read_bytes())
    scale = {box: struct.unpack_from(">I", content, content.rindex(box) + 16)[0] for box in (b"mvhd", b"mdhd")}
    struct.pack_into(">II", content, content.rindex(b"elst") + 12, scale[b"mvhd"], scale[b"mdhd"] // 2)
    path.write_bytes(content)
    assert numbers(path) == list(range(15, 45))
    assert probe(path).duration_s == pytest.approx(1)


@pytest.mark.parametrize(("matrix", "code", "full"), [("ITU709", 1, True), ("ITU709", 1, False), ("ITU601", 6, False)])
def test_colours_survive_decoding_and_rewriting(tmp_path, matrix, code, full):
    def tag(container, stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = code, 1 + full

    red, blue = {"ITU709": (0.2126, 0.0722), "ITU601": (0.299, 0.114)}[matrix]
    luma = BARS @ (red, 1 - red - blue, blue)
    yuv = np.stack([luma, (BARS[:, 2] - luma) / (2 - 2 * blue), (BARS[:, 0] - luma) / (2 - 2 * red)])
    yuv = yuv + np.c_[[0, 128, 128]] if full else yuv * np.c_[[219, 224, 224]] / 255 + np.c_[[16, 128, 128]]
    planes = np.ascontiguousarray(np.tile(yuv.round().astype(np.uint8).repeat(32, 1)[:, None], (1, 32, 1)))
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    path = encode(tmp_path / "bars.mp4", [frame], pix_fmt="yuv444p", prepare=tag)
    write(tmp_path / "out.mp4", read(probe(path)), 30)
    for file in (path, tmp_path / "out.mp4"):
        assert np.abs(pictures(file)[0][16, 16::32] - BARS).max() <= 5


def test_other_tracks_are_passed_over(tmp_path):
    def gopro(container, stream):
        stream.metadata["timecode"] = "01:00:00:00"
        sound = container.add_stream("aac", 48000)
        small = container.add_stream("mpeg4", 30)
        small.codec_context.width = small.codec_context.height = 32
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 96000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 48000, 0
        container.mux([*sound.encode(silence), *sound.encode(None)])
        container.mux([*small.encode(av.VideoFrame(32, 32, "yuv420p")), *small.encode(None)])

    path = encode(tmp_path / "GX01.MP4", map(numbered, range(40)), prepare=gopro)
    with av.open(str(path)) as container:
        assert {stream.type for stream in container.streams} == {"video", "audio", "data"}
    assert numbers(path) == list(range(40))


@pytest.mark.parametrize(
    ("suffix", "muxer"), [("mp4", {}), ("mp4", {"movflags": "+faststart"}), ("mkv", {}), ("avi", {})]
)
def test_a_file_that_stops_early_is_an_error(tmp_path, suffix, muxer):
    noise = np.random.default_rng(0).integers(0, 255, (90, 64, 64, 3), np.uint8)
    path = encode(tmp_path / f"cut.{suffix}", noise, muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(BadInput, match="truncated"):
        probe(path)


def test_damage_in_the_middle_is_an_error(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (90, 64, 64, 3), np.uint8)
    path = encode(tmp_path / "holed.mp4", noise)
    content = bytearray(path.read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    path.write_bytes(content)
    with pytest.raises(BadInput, match="damaged"):
        pictures(path)


def test_a_playlist_cannot_pull_in_another_file(tmp_path):
    encode(tmp_path / "private.mp4", [numbered(1)] * 3)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(BadInput, match="not a video"):
        probe(tmp_path / "list.mp4")


def test_tags_in_another_encoding_do_no_harm(tmp_path):
    path = encode(
        tmp_path / "a.mkv", [numbered(9)], prepare=lambda container, _: container.metadata.update(title="Cafe")
    )
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert numbers(path) == [9]


def test_a_huge_picture_is_refused(tmp_path):
    with pytest.raises(BadInput, match="limit of 8192"):
        probe(encode(tmp_path / "huge.mp4", [numbered(0, (8200, 16))]))


@pytest.mark.parametrize(("transfer", "white", "grey"), [(PQ, 0.58, 0.38), (HLG, 0.75, 0.38)])
def test_hdr_keeps_mid_grey_and_rolls_highlights_off(transfer, white, grey):
    # The signal levels of diffuse white and of an 18% card, from ITU-R BT.2408.
    black, card, paper, peak = sdr_from_hdr(np.outer([0, grey, white, 1], np.ones(3)), transfer)
    assert black == pytest.approx(0, abs=0.01)
    assert card == pytest.approx(0.43, abs=0.03)
    assert 0.85 < paper.min() <= paper.max() < peak.min() <= 1
    assert np.ptp(paper) < 0.01


@pytest.mark.parametrize(
    ("name", "size", "frames", "duration_s"),
    [
        ("hdr10_hevc_vfr.mp4", (1920, 1080), 28, 1.02),
        ("hevc_10bit_hdr_nasa.mp4", (320, 180), 325, 13.0),
        ("iphone_dolbyvision_rot90.mov", (720, 1280), 4, 0.13),
        ("rot90_keyboard.mov", (320, 568), 3, 0.1),
        ("vfr_dropped_frames.mp4", (1280, 544), 160, 9.97),
        ("vp9_webm_named_mp4.mp4", (427, 240), 49, 4.08),
    ],
)
def test_awkward_real_files(data, name, size, frames, duration_s):
    video = probe(data / "awkward" / name)
    assert [picture.rgb.shape for picture in read(video)] == [(size[1], size[0], 3)] * frames
    assert video.duration_s == pytest.approx(duration_s, abs=0.01)
    assert "location" not in str(video.tags)


@pytest.mark.parametrize("name", ["hdr10_hevc_vfr.mp4", "iphone_dolbyvision_rot90.mov"])
def test_real_hdr_has_its_sky_on_top_and_unclipped(data, name):
    rgb = pictures(data / "awkward" / name, [0])[0]
    sky, ground = rgb[: len(rgb) // 6], rgb[-len(rgb) // 6 :]
    assert sky.mean() > ground.mean() + 30
    assert sky[..., 2].mean() > sky[..., 0].mean()
    assert (rgb.min(2) > 252).mean() < 0.02
