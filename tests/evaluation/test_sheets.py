import pytest
from scipy.stats import binomtest

from handloom.errors import HandloomError
from handloom.evaluation.sheets import score_trials
from handloom.evaluation.success import interval

COUNTED = "task,objects,done,subtasks\ncups,seen,3,3\ncups,seen,1,3\ncups,unseen object,0,3\ngift,seen,2,2\n"
TICKED = (
    "Trials of May\n\nTask;Objects;Subtask 1;Subtask_2 (lift);SUBTASK 3;notes\n"
    "cups;seen;yes;1,0;TRUE;\n;;;;;\nCups ;Seen;1;0;no;slipped\ncups;unseen object;0;0;0;\ngift;seen;1;1;;\n"
)


@pytest.mark.parametrize("text", [COUNTED, TICKED])
def test_tasks_weigh_the_same_within_each_group(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    found = [
        (each.group["objects"], each.task, each.trials, each.sr, each.psr)
        for each in score_trials(tmp_path / "t.csv", ["objects"])
    ]
    assert found == [
        ("seen", "cups", 2, 0.5, pytest.approx(4 / 6)),
        ("seen", "gift", 1, 1, 1),
        ("seen", "(mean)", 3, 0.75, pytest.approx(5 / 6)),
        ("unseen object", "cups", 1, 0, 0),
    ]


@pytest.mark.parametrize(("successes", "trials"), [(0, 50), (17, 30), (5, 5)])
def test_the_interval_is_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert interval(successes / trials, trials) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "by", "said"),
    [
        (COUNTED.replace("1,3", "4,3"), [], "line 3: done is '4' of '3'"),
        (COUNTED, ["room"], "line 2: has no room. It has task, objects"),
        (TICKED.replace("1;0;no", "1;0;"), [], "line 6: cups has 2 subtasks, but 3 on line 4"),
        (TICKED.replace("yes", "almost"), [], "line 4: subtask1 is 'almost'"),
        ("task,success\ncups,\n", [], "line 2: has no result"),
        ("name,score\ncups,1\n", [], "starts with 'name,score'"),
        ("task,success\n", [], "lists no trial"),
    ],
    ids=range(7),
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, text, by, said):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(HandloomError, match=said):
        score_trials(tmp_path / "t.csv", by)


def test_one_task_in_several_spellings_is_one_task(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "task,done,subtasks\ncaf\u00e9,7e+00,7\ncafe\u0301,0,7\nCaf\u00e9.,7.0,7\n", "utf-8"
    )
    assert [(each.trials, each.sr) for each in score_trials(path)] == [(3, pytest.approx(2 / 3))]
