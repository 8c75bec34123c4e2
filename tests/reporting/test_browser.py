import base64
import json
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import handloom
from handloom.evaluation import ranking
from handloom.geometry.poses import from_xyz_wxyz, invert, transform
from tests.cli.test_commands import HANDLOOM
from tests.datasets import make_dataset
from tests.footage import columns, number_of, records

pytestmark = pytest.mark.peers
HOSTILE = "</script><img src=x onerror=alert(1)>"
SIZE = (192, 96)


def open_episodes(page, dataset, out, number=0):
    page.goto(f"{handloom.report(dataset, out).page.with_name('episodes.html').as_uri()}#{number}")
    expect(page.locator("#title")).to_contain_text(f"Episode {number}")


def at_row(page, row):
    expect(page.locator("#frame")).to_contain_text(f"frame {row} of")


def on_screen(page, size=SIZE):
    """The number that the video's picture holds."""
    page.wait_for_function("() => !video.seeking && video.readyState > 1")
    page.evaluate("() => { overlay.hidden = true }")
    shot = cv2.imdecode(np.frombuffer(page.locator("#video").screenshot(), np.uint8), cv2.IMREAD_COLOR)
    page.evaluate("() => { overlay.hidden = false }")
    height, width = shot.shape[:2]
    shown = round(width * size[1] / size[0])
    top = (height - shown) // 2
    return number_of(cv2.resize(shot[top : top + shown, :, ::-1], size, interpolation=cv2.INTER_AREA))


def test_the_overlay_is_that_of_the_picture_on_the_screen(page, hands, tmp_path):
    number = next(row["episode_index"] for row in records(hands, "sources") if row["source"] == "a.mp4")
    open_episodes(page, hands, tmp_path, number)
    own, start = columns(hands, number), round(records(hands, "sources")[number]["start_s"] * 30)
    joints = transform(invert(from_xyz_wxyz(own["camera.pose"]))[:, None], own["hands.joints"].reshape(-1, 2, 21, 3))
    fx, fy, cx, cy = own["camera.intrinsics"][0]
    for keys, row in ((["Shift+ArrowRight"], 30), (["ArrowRight"] * 7, 37), (["ArrowLeft"], 36)):
        for key in keys:
            page.keyboard.press(key)
        at_row(page, row)
        assert on_screen(page) == start + row
        drawn = base64.b64decode(page.evaluate("() => overlay.toDataURL()").partition(",")[2])
        alpha = cv2.imdecode(np.frombuffer(drawn, np.uint8), cv2.IMREAD_UNCHANGED)[..., 3]
        scale, away_px = alpha.shape[1] / SIZE[0], cv2.distanceTransform(np.uint8(alpha < 128), cv2.DIST_L2, 3)
        errors_px = []
        for x, y, z in joints[row - 1 : row + 2, 1].transpose(0, 2, 1):
            down = (len(alpha) - scale * SIZE[1]) / 2 + scale * (cy + fy * y / z)
            errors_px.append(away_px[down.astype(int), (scale * (cx + fx * x / z)).astype(int)].max())
        assert errors_px[1] <= 1 < min(errors_px[0], errors_px[2])
    page.keyboard.press(" ")
    page.wait_for_function("() => player.row > 45")
    page.keyboard.press(" ")
    shown = on_screen(page) - start
    assert shown > 45
    at_row(page, shown)


@pytest.mark.parametrize(
    "kind", [{"version": "v3.0"}, {"codec": "mpeg4"}, {"cameras": (), "stills": ("observation.images.top",)}]
)
def test_any_dataset_plays_its_own_frames_and_stops_at_its_end(page, tmp_path, kind):
    open_episodes(page, make_dataset(tmp_path / "a #1%?", **kind), tmp_path / "report", 1)
    assert on_screen(page, (96, 48)) == 70
    box = page.locator("#timeline").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 30.5 / 45, box["y"] + 80)
    at_row(page, 30)
    assert on_screen(page, (96, 48)) == 100
    page.click("#play")
    at_row(page, 44)
    expect(page.locator("#play")).to_have_text("Play")
    assert on_screen(page, (96, 48)) == 114
    page.keyboard.press("ArrowDown")
    at_row(page, 0)
    assert on_screen(page, (96, 48)) == 115


def test_search_mark_and_apply(page, hands, tmp_path):
    sources, spans = records(hands, "sources"), records(hands, "spans")
    open_episodes(page, hands, tmp_path / "report")
    page.keyboard.press("b")
    page.keyboard.press("/")
    page.keyboard.type("A.MP4 reach")
    expect(page.locator("#list a")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_contain_text("a.mp4")
    for key in "nnxne":
        page.keyboard.press(key)
    page.keyboard.type(HOSTILE)
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("#marks p")).to_have_count(3)
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(review := tmp_path / "review.json")
    cut, corrected = (mark["span"] for mark in json.loads(review.read_text())["marks"][1:])
    command = [HANDLOOM, "convert", hands, "--review", review, "-o", new := tmp_path / "new"]
    assert "corrected 1 caption" in subprocess.check_output(command, text=True)
    kept = {row["span_id"]: row["caption"] for row in records(new, "spans")}
    own = {
        (row["hand"], row["start_frame"]): row["span_id"] for row in spans if row["episode_index"] == len(sources) - 1
    }
    assert own[cut["hand"], cut["start"]] not in kept
    assert kept[own[corrected["hand"], corrected["start"]]] == HOSTILE
    assert not {row["span_id"] for row in spans if row["episode_index"] == 0} & kept.keys()

    open_episodes(page, new, tmp_path / "again")
    page.fill("#search", "</script>")
    expect(page.locator("#list a")).to_contain_text(HOSTILE)
    assert not page.locator("img").count()
    page.set_input_files("#open", review)
    expect(page.locator("#marks p")).to_have_count(3)


def test_the_worst_come_first_and_tables_alone_play_too(page, tmp_path):
    def jump(episode, columns, pictures):
        columns["observation.state"][20, 0] += 3 * (episode == 2)

    open_episodes(page, make_dataset(tmp_path / "data", cameras=(), edit=jump), tmp_path / "report")
    page.select_option("#sort", "worst")
    page.locator("#list a").first.click()
    expect(page.locator("#title")).to_have_text("Episode 2")
    expect(page.locator("#broken")).to_contain_text("joint_jump")
    page.keyboard.press(" ")
    page.wait_for_function("() => player.row > 5")


def test_served_pages_play_and_fit_a_phone_and_names_stay_text(page, hands, tmp_path):
    command = [HANDLOOM, "report", hands, "-o", tmp_path, "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline() + server.stdout.readline())[0]
            page.set_viewport_size({"width": 360, "height": 740})
            for name in ("", "diversity.html", "episodes.html"):
                page.goto(address + name, wait_until="networkidle")
                assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
                assert name == "diversity.html" or "<img src=x onerror=alert(1)>'\"&#{{7}}" in page.inner_text("main")
            page.keyboard.press("Shift+ArrowRight")
            at_row(page, 30)
            assert page.evaluate("() => video.videoWidth") == SIZE[0]
        finally:
            server.terminate()


def test_the_ranking_page_saves_answers_that_score(page, hand_run, reaches, tmp_path):
    runs = [shutil.copytree(hand_run, tmp_path / name) for name in "ab"]
    page.goto(ranking.write_study(runs, reaches, tmp_path / "study", count=1).as_uri())
    for place, letter in enumerate("BA"):
        page.check(f"[name='0-{place}'][value={letter}]")
    with page.expect_download() as download:
        page.click("button")
    second, best = json.loads((tmp_path / "study/key.json").read_text())["orders"][0]
    assert ranking.score_study(tmp_path / "study", [download.value.path()]).scores == {best: 3, second: 2}
