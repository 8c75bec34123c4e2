from pathlib import Path

import pytest

from handloom.errors import HandloomError
from handloom.pipeline.settings import Settings
from handloom.sources.videos import Source


def source(name):
    return Source(Path("/footage") / name, name, "stem")


def gather(tmp_path, text, **flags):
    (tmp_path / "run.toml").write_text(text, "utf-8-sig", newline="\r\n")
    return Settings.gather(tmp_path / "run.toml", flags)


def test_flags_beat_the_file_and_an_inputs_own_table_beats_both(tmp_path):
    (tmp_path / "lens.json").touch()
    text = 'fov = 70\nfps = 15\n[inputs."gopro/*.mp4"]\nfov = 118\n[inputs.phone]\ncalibration = "lens.json"\n'
    settings = gather(tmp_path, text, fov=80, fps=None)
    assert settings.fps == 15
    assert [settings.for_input(source(name)).fov for name in ("GoPro/GX01.MP4", "other/a.mp4")] == [118, 80]
    assert settings.for_input(source("phone/a.mov")).calibration == tmp_path / "lens.json"
    with pytest.raises(HandloomError, match="'phone' matches no input"):
        settings.check_patterns([source("gopro/a.mp4")])


@pytest.mark.parametrize(("text", "size"), [("480", 480), ("720p", 720), ("640X480", (640, 480)), ([64, 32], (64, 32))])
def test_sizes(text, size):
    assert Settings.gather(None, {"size": text}).size == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fob = 90", "run.toml: fob is not a setting. Did you mean fov"),
        ("fov = 400", "run.toml: fov is 400, but it should be less than or equal to 170"),
        ("fov = nan", "finite"),
        ("fov: 90", "cannot be read .*line 1"),
        ('size = "641x480"', "even"),
        ('format = "v4"', "'v2.1' or 'v3.0'"),
        ('motion = "nowhere"', "nowhere does not exist"),
        ("[inputs.a]\nfps = 10", "inputs.a.fps is not a setting"),
    ],
)
def test_a_bad_setting_gets_place_finding_and_remedy(tmp_path, text, message):
    with pytest.raises(HandloomError, match=message):
        gather(tmp_path, text)
