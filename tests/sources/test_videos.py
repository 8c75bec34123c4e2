from pathlib import Path

from handloom.sources.videos import find_videos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


def test_a_camera_card_gives_its_videos_in_natural_order(tmp_path):
    clutter = touch(tmp_path, "._take2.mp4", "GL01.LRV", "GX01.THM")
    touch(tmp_path, "notes.txt", ".Trashes/old.mp4", "take10.MP4", "take2.mp4", "b/take2.mov")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    found = find_videos([tmp_path, tmp_path / "take2.mp4", *clutter])
    assert [source.name for source in found] == ["b/take2.mov", "take2.mp4", "take10.MP4"]
    assert [source.stem for source in found] == ["b__take2.mov", "take2.mp4", "take10"]


def test_names_never_spell_out_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home/alice")
    inputs = touch(tmp_path, "home/alice/film/a.mp4", "home/alice/b.mp4", "media/card/c.mp4")
    assert [source.name for source in find_videos(inputs)] == ["film/a.mp4", "b.mp4", "media/card/c.mp4"]
