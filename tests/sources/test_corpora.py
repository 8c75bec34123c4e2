"""Each corpus as it lies when downloaded, through `curate`. Frames show their own numbers."""

import base64
import csv
import io
import json
from itertools import islice

import av
import numpy as np
import pytest
import zarr
from mcap.writer import Writer as McapWriter
from scipy.spatial.transform import Rotation

import handloom
from handloom.errors import HandloomError
from handloom.geometry.poses import invert, transform
from handloom.pipeline.gather import stream_sources
from handloom.pipeline.settings import Settings
from handloom.sources.corpora import posed
from tests import logs
from tests.footage import SCENE, columns, encode, labelled_clip, numbered, numbers, records, video_of

# Stripes are no footage, so the filters are set aside.
LAX = {"cut_ratio": "inf", "still_s": "inf", "flaw_s": "inf", "static_share": 1e-9, "idle_share": 1e-9}
LAX |= {"occluded_detail": 1e-9, "blur_sharpness": 1e-9}


def clip(path, rows=90, first=0, fps=30, **options):
    return encode(path, (numbered(first + row) for row in range(rows)), fps, **options)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def curate(tmp_path):
    def run(inputs, out="out", **flags):
        usual = {"workers": 0, "review": "none", "objects": "none", "limits": LAX}
        return handloom.curate(inputs, tmp_path / out, **usual | flags)

    return run


def said(summary):
    return [
        (s["start_frame"], s["end_frame"], s["caption"])
        for s in records(summary.out, "spans")
        if s["author"] == "source"
    ]


def rules(summary):
    return sorted(each.rule for each in summary.rejections)


def test_openvid_keeps_only_what_belongs_together(tmp_path, curate):
    for number, name in enumerate(("good", "silent", "longer", "unlisted", "cut")):
        clip(tmp_path / f"in/video/{name}.mp4", first=100 * number, muxer={"movflags": "faststart"})
    (tmp_path / "in/video/copy.mp4").write_bytes((tmp_path / "in/video/good.mp4").read_bytes())
    (cut := tmp_path / "in/video/cut.mp4").write_bytes(cut.read_bytes()[:-1500])
    header = "video,caption,aesthetic score,motion score,temporal consistency score,camera motion,frame,fps,seconds\n"
    listed = {"good": ('"A dog, running."', 3), "silent": ("", 3), "longer": ("A.", 30), "absent": ("B.", 3)}
    listed |= {"copy": ("C.", 3), "cut": ("D.", 3), "../../secret": ("E.", 3)}
    clip(tmp_path / "secret.mp4", first=900)
    lines = [f"{name}.mp4,{text},5,1,0.9,pan,90,30,{seconds}\n" for name, (text, seconds) in listed.items()]
    write(tmp_path / "in/data/train/OpenVid-1M.csv", header + "".join(lines))
    summary = curate(tmp_path / "in")
    assert (summary.recipe, said(summary)) == ("general", [(0, 90, "A dog, running.")])
    assert rules(summary) == ["duplicate", "mismatch", "missing", "missing", "no_caption", "truncated"]
    assert json.loads(summary.episodes[0]["manifest"])["camera motion"] == "pan"


def test_panda_is_cut_by_its_table_or_read_from_its_shards(tmp_path, curate):
    clip(tmp_path / "in/-abc.mp4", 150)
    cells = ["-abc", "url", [["0:00:01.000", "0:00:02.500"], ["0:00:03.000", "0:00:04.000"]], ["It's a cat.", "A dog."]]
    text = io.StringIO()
    header = ["videoID", "url", "timestamp", "caption", "matching_score", "desirable_filtering"]
    csv.writer(text).writerows([header, [*cells, [0.5, 0.4], ["desirable", "2_tiny_camera_movement"]]])
    summary = curate(write(tmp_path / "in/panda70m_training_2m.csv", text.getvalue()))
    assert (said(summary), rules(summary)) == ([(0, 45, "It's a cat.")], ["flagged"])
    assert numbers(video_of(summary.out)) == list(range(30, 75))
    clip(tmp_path / "in/00000/0000000_00000.mp4", 40, first=500)
    write(tmp_path / "in/00000/0000000_00000.txt", "It's a cat.")
    write(tmp_path / "in/00000/0000000_00000.json", {"status": "success", "url": "url"})
    write(tmp_path / "in/00000/0000001_00000.json", {"status": "failed_to_download"})
    (tmp_path / "in/-abc.mp4").unlink()
    summary = curate(tmp_path / "in", "shards")
    assert (said(summary), rules(summary)) == ([(0, 40, "It's a cat.")], ["flagged"])


EPIC = """narration_id,participant_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,narration
P01_101_0,P01,P01_101,00:00:01.00,00:00:02.20,60,132,take plate
P01_101_1,P01,P01_101,00:00:02.00,00:00:03.80,120,228,put down plate
"""


def test_epic_is_cut_by_timestamp_and_not_by_its_frame_numbers(tmp_path, curate):
    clip(tmp_path / "videos/P01/videos/P01_101.MP4", 200, fps=50)
    summary = curate(write(tmp_path / "notes/EPIC_100_train.csv", EPIC), videos=tmp_path / "videos", fps=50)
    assert (summary.recipe, said(summary)) == ("ego", [(0, 60, "take plate"), (0, 90, "put down plate")])
    assert [numbers(video_of(summary.out, n)) for n in (0, 1)] == [list(range(50, 110)), list(range(100, 190))]


@pytest.mark.parametrize("asked", [None, True])
def test_hands_ignores_a_corpus_words_unless_asked(tmp_path, curate, asked):
    labelled_clip(tmp_path / "in/P01_101.MP4")
    write(tmp_path / "in/EPIC_100_train.csv", EPIC)
    summary = curate(tmp_path / "in", recipe="hands", motion=tmp_path / "in", source_captions=asked)
    assert summary.inputs == 1
    assert {text for *_, text in said(summary)} == ({"take plate", "put down plate"} if asked else set())
    assert records(summary.out, "spans")


def test_something_something(tmp_path, curate):
    clip(tmp_path / "in/20bn-something-something-v2/44745.webm", 36, fps=12, codec="libvpx-vp9")
    rows = [{"id": "44745", "label": "lifting a pen", "template": "Lifting [something]", "placeholders": ["a pen"]}]
    write(tmp_path / "in/labels/train.json", rows)
    write(tmp_path / "in/labels/labels.json", {"Lifting something": "0"})
    summary = curate(tmp_path / "in")
    assert (summary.fps, said(summary)) == (12, [(0, 36, "lifting a pen")])


@pytest.mark.parametrize(
    ("name", "corpus", "first"),
    [
        ("EPIC_100_validation.head200.csv", "epic", ("P01_11.MP4", 0, 1.89, "take plate")),
        ("panda70m_validation.head200.csv", "panda70m", ("-1hTK0wGrTg.mp4", 19.227, 28.278, "The speaker is")),
        ("ssv2_train.head200.json", "ssv2", ("44745.webm", None, None, "stuffing pill boxes")),
    ],
)
def test_real_manifests_parse(data, name, corpus, first):
    sources = list(stream_sources(data / "manifests" / name, Settings()))
    assert len({each.name for each in sources}) == len(sources) == (600 if corpus == "panda70m" else 200)
    assert all(each.corpus == corpus and each.samples[0].notes and not each.samples[0].bad for each in sources)
    sample = sources[0].samples[0]
    assert (sample.video.name, sample.start_s, sample.end_s, sample.notes[0].text[: len(first[3])]) == first


def test_ego4d_keeps_the_wearers_narrations_and_cuts_redactions(tmp_path, curate):
    clip(tmp_path / "in/v2/full_scale/a.mp4", 240)
    redacted = [{"start_sec": 6, "end_sec": 8}]
    videos = [
        {"video_uid": "a", "duration_sec": 8, "redacted_intervals": redacted},
        {"video_uid": "b", "is_stereo": True},
    ]
    write(tmp_path / "in/ego4d.json", {"videos": videos})
    texts = {1: "#C C opens the tap", 2: "#O A man waves", 4: "#C C rinses a cup", 5: "#C C lifts #unsure"}
    narrations = [{"timestamp_sec": time_s, "narration_text": text} for time_s, text in texts.items()]
    write(tmp_path / "in/v2/annotations/narration.json", {"a": {"narration_pass_1": {"narrations": narrations}}})
    summary = curate(tmp_path / "in")
    assert said(summary) == [(0, 75, "C opens the tap"), (75, 180, "C rinses a cup")]
    assert (rules(summary), numbers(video_of(summary.out))) == (["flagged", "stereo"], list(range(180)))


def test_ego_exo4d_takes_the_first_person_camera(tmp_path, curate):
    cameras = {"cam01": {"0": {"relative_path": "frame_aligned_videos/cam01.mp4"}}}
    cameras["aria01"] = {"rgb": {"relative_path": "frame_aligned_videos/aria01_214-1.mp4"}}
    clip(tmp_path / "in/takes/cook/frame_aligned_videos/cam01.mp4", first=500)
    clip(tmp_path / "in/takes/cook/frame_aligned_videos/downscaled/448/aria01_214-1.mp4")
    write(tmp_path / "in/takes.json", [{"take_uid": "u", "root_dir": "takes/cook", "frame_aligned_videos": cameras}])
    steps = [{"start_time": 0, "end_time": 3, "step_name": "Crack an egg"}]
    write(tmp_path / "in/annotations/keystep_train.json", {"annotations": {"u": {"segments": steps}}})
    summary = curate(tmp_path / "in")
    assert (said(summary), numbers(video_of(summary.out))) == ([(0, 90, "Crack an egg")], list(range(90)))


ROWS = 90
SIZE = (SCENE.lens.width, SCENE.lens.height)


def xyz_wxyz():
    poses = SCENE.world_from_camera[:ROWS]
    return np.column_stack([poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat(scalar_first=True)])


def assert_the_sources_hands(summary, lost):
    ours, true = columns(summary.out), transform(invert(SCENE.world_from_camera[0]), SCENE.joints_world[:ROWS])
    valid = ours["valid.state"].astype(bool)
    assert np.flatnonzero(~valid[:, 0]).tolist() == lost
    assert np.abs(ours["hands.joints"].reshape(ROWS, 2, 21, 3) - true)[valid].max() < 0.005
    assert summary.episodes[0]["fov_deg"] == pytest.approx(90, abs=0.1)


@pytest.mark.filterwarnings("ignore:The data type")
def test_egoverse_brings_its_poses(tmp_path, curate):
    group = zarr.open_group(tmp_path / "in/a.zarr", mode="w")
    lens = np.column_stack([SCENE.lens.matrix, np.zeros(3)]).tolist()
    group.attrs.update(total_frames=ROWS, fps=30, intrinsics={"front_1": lens}, task_description="fold")
    joints = SCENE.joints_world[:ROWS].reshape(ROWS, 2, 63).copy()
    joints[20:60, 0] = 1e9
    arrays = {"obs_head_pose": xyz_wxyz(), "left.obs_keypoints": joints[:, 0], "right.obs_keypoints": joints[:, 1]}
    for name, values in arrays.items():
        group[name] = np.pad(values, ((0, 10), (0, 0)))
    texts = [json.dumps({"text": "fold a towel", "start_idx": 0, "end_idx": ROWS - 1}).encode()]
    pictures = [bytes(each) for each in logs.jpegs(numbered(row, SIZE) for row in range(ROWS))]
    for name, values in (("images.front_1", pictures), ("annotations", texts)):
        stored = group.create_array(name, shape=(len(values),), dtype=zarr.dtype.VariableLengthBytes())
        stored[:] = np.array(values, object)
    summary = curate(tmp_path / "in")
    assert (said(summary), numbers(video_of(summary.out))) == ([(0, ROWS, "fold a towel")], list(range(ROWS)))
    assert_the_sources_hands(summary, list(range(20, 60)))


def test_egosuite_brings_its_poses_and_flags(tmp_path, curate):
    def named(values, names="xyz"):
        return dict(zip(names, values.tolist(), strict=True))

    with av.open(
        str(encode(tmp_path / "a.h264", (numbered(n, SIZE) for n in range(ROWS)), options={"bf": "0"}))
    ) as file:
        packets = [base64.b64encode(bytes(packet)).decode() for packet in islice(file.demux(), ROWS)]
    segment = {"start_time": 0, "end_time": 3, "subtask_description": "stack the cups"}
    sent = [(0, posed.SUITE_LENS, {"K": SCENE.lens.matrix.ravel().tolist(), "width": SIZE[0], "height": SIZE[1]})]
    sent.append((0, posed.SUITE_TEXT[0], {"task_description": "tidy", "segment": segment}))
    for row, pose in enumerate(xyz_wxyz()):
        sent.append((row, posed.SUITE_VIDEO, {"format": "h264", "data": packets[row]}))
        camera = {"translation": named(pose[:3]), "rotation": named(pose[3:], "wxyz")}
        sent += [
            (row, posed.SUITE_CAMERA, {"transforms": [camera]}),
            (row, posed.SUITE_BAD_HAND, {"is_bad": row >= 50}),
        ]
        for topic, joints in zip(posed.SUITE_HANDS, SCENE.joints_world[row], strict=True):
            sent.append((row, topic, {"transforms": [{"pos": named(joint)} for joint in joints]}))
    with (tmp_path / "take.mcap").open("wb") as file:
        (writer := McapWriter(file)).start()
        channels = {topic: writer.register_channel(topic, "json", 0) for topic in {topic for _, topic, _ in sent}}
        for row, topic, fields in sent:
            time_ns = 10**18 + round(row * 1e9 / 30)
            writer.add_message(channels[topic], time_ns, json.dumps(fields).encode(), time_ns)
        writer.finish()
    summary = curate(tmp_path / "take.mcap")
    assert (said(summary), numbers(video_of(summary.out))) == ([(0, ROWS, "stack the cups")], list(range(ROWS)))
    assert_the_sources_hands(summary, list(range(50, ROWS)))


def test_real_egodex_needs_no_tracking(data, curate, monkeypatch):
    monkeypatch.setattr("handloom.pipeline.inputs.Measurer.cached", None)
    summary = curate(min((data / "egodex").glob("*.hdf5")), recipe="ego", size=128, limits={})
    assert said(summary)
    assert columns(summary.out)["valid.state"].mean() > 0.9


TABLE = [["path", "caption", "start", "end"], ["a.mp4", "Café, then; tea", "0.5", "2"], ["sub/b.mp4", "", "", ""]]


def saved(rows, encoding="utf-8", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", saved(TABLE, "utf-8-sig")),
        ("M.CSV", saved([[cell.replace("0.5", "0,5") for cell in row] for row in TABLE], delimiter=";")),
        ("m.txt", saved(TABLE, "utf-16", delimiter="\t")),
        ("m.csv", saved([["My clips"], [], [" Path", "CAPTION ", "Start (s)", "End (s)"], [""] * 4, *TABLE[1:], []])),
        (
            "m.csv",
            saved(
                [TABLE[0], ["a.mp4", f"\x1b[32m{TABLE[1][1]}\0", "0:00:00.5", "0:02"], ["sub\\b.mp4"]],
                lineterminator="\r",
            ),
        ),
        ("m.jsonl", "\n\n".join(json.dumps(dict(zip(TABLE[0], row, strict=True))) for row in TABLE[1:]).encode()),
    ],
    ids=["bom", "semicolons", "utf16", "title", "clock", "jsonl"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    samples = [source.samples[0] for source in stream_sources(tmp_path / name, Settings())]
    found = [(each.video, each.start_s, each.end_s, [note.text for note in each.notes]) for each in samples]
    assert found == [(tmp_path / "a.mp4", 0.5, 2, ["Café, then; tea"]), (tmp_path / "sub/b.mp4", None, None, [])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(TABLE, "cp1252"), "is not UTF-8"),
        (b"clip,words\na.mp4,b\n", "needs a header with a column named path.*clip,words"),
        (b"path,caption\na.mp4,one, two\n", "line 2 has 3 cells for 2 columns"),
        (b'path,caption\na.mp4,"one\nb.mp4,two\n', "Check its quotes"),
        (b"path,start\na.mp4,soon\n", "line 2: 'soon' is no time"),
        (b'path,start\na.mp4,"1,250"\n', "may be 1.250 or 1250 seconds"),
        (b"path,Path\na,b\n", "two columns named path"),
    ],
)
def test_a_manifest_that_is_ambiguous_says_why(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(HandloomError, match=message):
        handloom.estimate(tmp_path / "m.csv")


def test_exclusions_are_honoured_and_plain_videos_captioned(tmp_path, curate):
    for number, name in enumerate("abc"):
        clip(tmp_path / f"in/{name}.mp4", first=100 * number)
    manifest = write(tmp_path / "in/m.csv", "path,caption,exclude\na.mp4,,\nb.mp4,B,\nc.mp4,C,yes\n")
    assert len(curate(manifest).episodes) == 2
    summary = curate(manifest, exclude=write(tmp_path / "not.txt", "# bad takes\nB\ntypo.mp4\n"))
    assert (rules(summary), summary.unused_exclusions) == (["excluded"] * 2, ["typo.mp4"])
    assert [row["source"] for row in records(summary.out, "sources")] == ["a.mp4#line2"]
    assert all(span["caption"] and span["detailed"] is None for span in records(summary.out, "spans"))
