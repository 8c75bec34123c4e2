import csv
import json
import threading

import cv2
import httpx
import numpy as np
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.reporting import server, words
from tests.cli.test_commands import run
from tests.datasets import TOP, data_file, edit_json, make_dataset, video_file
from tests.footage import contents, number_of, records


def test_the_overview_accounts_for_the_input_and_shows_what_was_left_out(hands, tmp_path):
    before, reported = contents(hands), handloom.report(hands, tmp_path)
    figures, page = reported.figures, reported.page.read_text()
    assert contents(hands) == before
    (tally,) = figures["inventory"].values()
    assert 3600 * tally["hours"] == pytest.approx(18)
    assert sum(each["seconds"] for each in figures["by_source"]) == pytest.approx(3600 * tally["kept"]["hours"])
    assert [each["outside"] for each in figures["actions"] if each["name"] == "right_x"] == [
        pytest.approx(0.02, abs=0.01)
    ]
    (lost,) = (row for row in records(hands, "rejections") if row["rule"] == "hand_lost")
    numbers = [number_of(cv2.imread(str(path))[..., ::-1]) for path in tmp_path.glob("assets/*.jpg")]
    assert numbers == [pytest.approx(1000 + 15 * (lost["start_s"] + lost["end_s"]), abs=1)]
    assert "&lt;script&gt;alert(2)" in page
    assert "<script" not in page
    assert not any(str(hands.parent).encode() in each for each in contents(tmp_path).values())


def test_defects_and_narrow_quantiles_show_and_do_not_stop_it(tmp_path):
    root = make_dataset(tmp_path / "data")
    video_file(root, 1).unlink()
    data_file(root, 2).write_bytes(b"cut")
    edit_json(root / "meta/stats.json", lambda stats: stats["action"].update(q01=[-0.1] * 5, q99=[0.1] * 5))
    figures = handloom.report(root, tmp_path / "report").figures
    assert {"missing_video", "lost_data"} <= {each["rule"] for each in figures["findings"]}
    assert figures["episodes"] == 3
    assert figures["actions"][0]["outside"] > 0.7
    for episode in (0, 1, 3):
        data_file(root, episode).unlink()
    assert handloom.report(root, tmp_path / "report").figures["episodes"] == 0


def test_only_a_reports_own_files_are_replaced(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "data", cameras=())
    monkeypatch.chdir(root)
    folder = handloom.report(".").page.parent
    assert folder == tmp_path / "data-report"
    (folder / "review.json").write_text("mine")
    handloom.report(root, folder)
    assert (folder / "review.json").read_text() == "mine"
    (tmp_path / "index.html").write_text("mine")
    for out, message in ((tmp_path, "would replace"), (root / "report", "never changed")):
        with pytest.raises(HandloomError, match=message):
            handloom.report(root, out)


def test_the_server_gives_only_pages_and_videos_and_only_under_its_own_name(tmp_path):
    root = make_dataset(tmp_path / "data")
    reported, video = handloom.report(root, tmp_path / "report"), video_file(root).relative_to(root)
    (tmp_path / "report/notes.txt").write_text("mine")
    with server.listen(0) as listener:
        host, port = listener.getsockname()
        with pytest.raises(HandloomError, match="Choose another"):
            server.listen(port)
        threading.Thread(target=(running := server.server(reported, listener)).serve_forever, daemon=True).start()
        with httpx.Client(base_url=f"http://{host}:{port}", trust_env=False) as client:
            assert host == "127.0.0.1"
            assert client.get("/").text == reported.page.read_text()
            part = client.get(f"/dataset/{video}", headers={"Range": "bytes=10-19"})
            assert (part.status_code, part.content) == (206, (root / video).read_bytes()[10:20])
            for path in ("dataset/meta/info.json", "notes.txt", "assets/%2e%2e/notes.txt"):
                assert client.get(path).status_code == 404
            assert client.get("/", headers={"Host": "other.example"}).status_code == 400
        running.shutdown()


@pytest.mark.parametrize(
    ("caption", "verbs", "nouns", "adjectives"),
    [
        ("Left hand: None. Right hand: Open the left drawer.", "open", "drawer", "left"),
        ("Reach forward and left, and close the hand.", "reach close", "hand", ""),
        ("PICK UP THE RED CUPS AND PLATES", "pick", "cup plate", "red"),
        ("A person slowly opens a wooden box, then places it on the table", "open place", "person box table", "wooden"),
        ("Pour water to the courgette", "pour", "water courgette", ""),
        ("拿起杯子 42", "", "拿起杯子", ""),
    ],
)
def test_words_are_told_apart(caption, verbs, nouns, adjectives):
    found = [" ".join(each["uses"]) for each in words.measure({caption: 1}).values()]
    assert found == [verbs, nouns, adjectives]


def test_words_agree_with_epic_kitchens_own(data):
    with (data / "manifests/EPIC_100_validation.head200.csv").open() as file:
        rows = [(row, list(words.tagged(row["narration"]))) for row in csv.DictReader(file)]
    assert np.mean([("VERB", row["verb"].split("-")[0]) in tags for row, tags in rows]) > 0.95
    nouns = [(row["noun"].split(":")[0], [word for kind, word in tags if kind == "NOUN"]) for row, tags in rows]
    assert np.mean([bool({noun, noun.removesuffix("s")} & set(found)) for noun, found in nouns]) > 0.9


def test_the_indices_and_a_comparison_as_json(tmp_path):
    verbs = words.measure({"Cut it": 150, "Open it": 100, "Wash it": 3, "Stir it": 3, "Fold it": 1})["verbs"]
    assert (verbs["distinct"], verbs["h_index"], verbs["i100"]) == (5, 3, 2)
    make_dataset(tmp_path / "a", cameras=())
    make_dataset(tmp_path / "b", "v3.0", lengths=(20,), cameras=())
    compared = json.loads(run("report", "a", "b", "--json", cwd=tmp_path).stdout)["diversity"]
    uses = [(each["name"], sum(own["uses"].get("task", 0) for own in each["words"].values())) for each in compared]
    assert uses == [("a", 4), ("b", 1)]


def test_a_dataset_that_holds_the_references_reaches_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDLOOM_CACHE", str(tmp_path / "cache"))
    rng = np.random.default_rng(0)
    looks = [cv2.resize(rng.integers(0, 255, (3, 6, 3), np.uint8), (96, 48)) for _ in range(3)]

    def show(episode, columns, pictures):
        pictures[0] = looks[episode]

    (references := tmp_path / "references/deep").mkdir(parents=True)
    for number, rgb in enumerate(looks):
        cv2.imwrite(str(references / f"{number}.PNG"), rgb[..., ::-1])
    sets = [make_dataset(tmp_path / f"{n}", lengths=[5] * n, cameras=(), stills=(TOP,), edit=show) for n in (3, 1)]
    sets += [make_dataset(tmp_path / "video", "v3.0", lengths=(5, 5)), make_dataset(tmp_path / "none", cameras=())]
    figures = handloom.report(sets, tmp_path / "report", reference=references.parent).figures
    whole, part, other, blind = (each["visual"] for each in figures["diversity"])
    assert whole["similarity"] == pytest.approx(1, abs=0.01)
    assert other["similarity"] < part["similarity"] < 0.98
    assert [size for size, _ in whole["curve"]] == [1, 2, 3]
    assert np.all(np.diff([value for _, value in whole["curve"]]) > 0)
    assert blind is None
    with pytest.raises(HandloomError, match="holds no JPEG or PNG"):
        handloom.report(sets[0], tmp_path / "report", reference=tmp_path / "nowhere")


def test_every_real_dataset_gets_a_report(data, tmp_path):
    for root in sorted((data / "lerobot").iterdir()):
        reported = handloom.report(root, tmp_path / root.name, decode=False)
        assert reported.figures["actions"], root.name
        has_videos = reported.videos or list((tmp_path / root.name).glob("assets/*.mp4"))
        assert bool(has_videos) == (root / "videos").exists(), root.name


def test_a_run_on_a_sample_shows_its_rejections_too(hands, tmp_path):
    inputs = hands.with_name("reviewed-inputs")
    summary = handloom.curate(inputs, tmp_path / "a.b", motion=inputs, objects="none", workers=0, sample=3)
    assert "<img" in handloom.report(summary.out, tmp_path / "report").page.read_text()
