"""Which deliveries are held before they are learned, what the run says of them, and how they get back in."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tidemill
from tests.project import Project, csv
from tidemill.pipeline import overview
from tidemill.pipeline.lifecycle import retry

SETTINGS = {"model.hidden": [16], "training.epochs": 8}


def table(kind, seed, rows=2000):
    """`y` is a count for "sales", and an event of about one row in twenty for "faults"."""
    random = np.random.default_rng(seed)
    price, age, idle = random.normal(20, 4, rows), random.gamma(4, 50, rows), random.normal(9, 1, rows)
    shop = random.choice(["east", "north", "west"], rows)
    score = (20 - price) / 3 + (age - 200) / 200 + (shop == "west") + random.normal(0, 0.3, rows)
    y = np.where(score > 2.9, "bad", "fine") if kind == "faults" else (100 + 20 * score).round().clip(0)
    return {"price": price.round(2), "age": age.round(), "idle": idle.round(2), "shop": shop, "y": y}


def deliver(project, name, columns):
    project.deliver(name, csv(zip(*columns.values(), strict=True), ",".join(columns)))


def train(project, **settings):
    task = "regression" if (project.folder / "sales").exists() else "classification"
    return project.train(SETTINGS | {"data.task": task} | settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    projects = {kind: Project(tmp_path_factory.mktemp(kind)) for kind in ("sales", "faults")}
    for kind, project in projects.items():
        (project.folder / kind).touch()
        deliver(project, "first.csv", table(kind, 0, 5000))
        assert train(project).outcome == "promoted"
    return projects


@pytest.fixture
def start(project, trained):
    def start(kind):
        (project.folder / kind).touch()
        shutil.copytree(trained[kind].store.location, project.store.location, dirs_exist_ok=True)
        return project

    return start


def changed(column, change):
    return lambda columns: columns | {column: change(columns[column])}


def all_of(value):
    return lambda values: np.full(len(values), value)


def swapped(columns):
    return columns | {"price": columns["age"], "age": columns["price"]}


halved = changed("y", lambda y: y // 2)
shuffled = changed("y", np.random.default_rng(0).permutation)


@pytest.mark.parametrize(
    ("kind", "spoil", "said"),
    [
        ("faults", changed("y", all_of("fine")), "y is 'bad' in 0.00% of 2,000 rows"),
        ("faults", changed("y", lambda y: np.where(y == "bad", "", y)), "y is 'bad' in 0.00%"),
        ("faults", changed("y", lambda y: np.where(np.arange(len(y)) % 5, "fine", y)), "y is 'bad' in"),
        ("faults", shuffled, "y doesn't follow the inputs"),
        ("faults", changed("y", lambda y: np.roll(y, 1)), "slipped by a row"),
        ("faults", changed("price", all_of("")), "price is empty in 100% of the rows"),
        ("faults", swapped, "seem swapped"),
        ("sales", changed("y", all_of(0)), "y is 0 in every row"),
        ("sales", halved, "y averages 5"),
        ("sales", changed("y", lambda y: 1000 * y), "y averages 1.0"),
        ("sales", changed("y", lambda y: np.roll(y, -1)), "slipped by a row"),
        ("sales", changed("shop", all_of("")), "shop is empty"),
        ("sales", changed("price", all_of(0)), "price used to vary and is 0 in every row"),
        ("sales", changed("price", lambda price: 100 * price), "price seems to be in other units"),
        ("sales", changed("age", lambda age: age / 12), "age seems to be in other units"),
    ],
)
def test_a_spoilt_file_is_held_with_its_column_and_figures(start, kind, spoil, said):
    project = start(kind)
    deliver(project, "bad.csv", spoil(table(kind, 1)))
    outcome = train(project)
    assert (outcome.outcome, outcome.version, outcome.exit_status) == ("rejected", None, 3)
    (held,) = overview.status(project.ledger())["held"]
    assert said in held["reason"] and outcome.held == {held["file"]: held["reason"]}
    assert train(project).exit_status == 0


def season(columns):
    return columns | {"price": columns["price"] + 6, "y": (columns["y"] - 40).clip(0)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rows", "change"),
    [
        ("sales", 2000, season),
        ("sales", 2000, changed("y", lambda y: (1.15 * y).round())),
        ("sales", 2000, changed("shop", lambda shop: np.where(shop == "east", "south", shop))),
        ("sales", 2000, changed("idle", all_of(""))),
        (
            "sales",
            2000,
            lambda columns: {name: each[columns["shop"] == "west"] for name, each in columns.items()},
        ),
        ("faults", 25, changed("y", all_of("fine"))),
        ("sales", 3, dict),
    ],
)
def test_seasons_growth_new_categories_idle_columns_and_chance_are_no_fault(start, kind, rows, change):
    project = start(kind)
    deliver(project, "next.csv", change(table(kind, 1, rows)))
    outcome = train(project)
    assert (outcome.reason, outcome.held, outcome.exit_status) == (None, {}, 0)


@pytest.mark.slow
def test_the_runs_other_files_are_learned_and_the_exit_status_still_tells(start):
    project = start("sales")
    deliver(project, "bad.csv", halved(table("sales", 1)))
    deliver(project, "good.csv", good := table("sales", 2, 900))
    errors = tidemill.load(project.store.location).predict(good) - good["y"]
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    done = project.command("train", "job.toml", "--json", "--workers", 1, *settings, status=3)
    assert (done.json["outcome"], done.json["new_rows"], done.json["before"]["rows"]) == (
        "promoted",
        900,
        900,
    )
    assert done.json["before"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert project.ledger().versions[2].details["before"] == done.json["before"]
    assert [Path(each).name for each in done.json["held"]] == ["bad.csv"]
    assert done.stderr.index("before it saw them") < done.stderr.index("Version 2 is live")
    assert "tidemill retry" in done.stderr


def test_small_files_are_checked_together(start):
    project = start("faults")
    for seed in range(1, 13):
        deliver(project, f"{seed}.csv", changed("y", all_of("fine"))(table("faults", seed, 60)))
    assert len(train(project).held) == 12


@pytest.mark.parametrize("change", [halved, changed("price", all_of("")), changed("y", lambda y: 200 - y)])
def test_retry_lets_a_file_through_and_those_like_it(start, change):
    project = start("sales")
    deliver(project, "1.csv", change(table("sales", 1)))
    assert train(project).held
    retry(project.ledger())
    deliver(project, "2.csv", change(table("sales", 2)))
    outcome = train(project)
    assert (outcome.outcome, outcome.new_rows, outcome.held) == ("promoted", 4000, {})
    deliver(project, "3.csv", change(table("sales", 3)))
    assert train(project).reason is None


def test_retry_does_not_excuse_a_broken_candidate(start):
    project = start("sales")
    deliver(project, "1.csv", changed("price", all_of(""))(table("sales", 1)))
    train(project)
    retry(project.ledger())
    outcome = project.train(SETTINGS | {"training.learning_rate": 1e-8}, fresh=True)
    assert outcome.outcome == "rejected"


@pytest.mark.parametrize(
    ("change", "follow_after", "statuses"),
    [
        (halved, 2, [3, 3, 0, 0, 0]),
        (halved, 0, [3, 3, 3]),
        (shuffled, 2, [3, 3, 3, 3]),
        (changed("price", all_of("")), 1, [3, 3]),
        (swapped, 1, [3, 3]),
        (changed("y", lambda y: y / 2), 1, [3, 3]),
    ],
)
def test_a_change_that_lasts_is_followed_unless_it_is_plainly_a_broken_export(
    start, change, follow_after, statuses
):
    project = start("sales")
    for seed, status in enumerate(statuses, 1):
        deliver(project, f"{seed}.csv", change(table("sales", seed)))
        assert train(project, **{"gate.follow_after": follow_after}).exit_status == status


def test_many_files_of_one_broken_export_are_no_lasting_change(start):
    project = start("sales")
    for seeds in ([1, 2, 3], [4]):
        for seed in seeds:
            deliver(project, f"{seed}.csv", halved(table("sales", seed)))
        assert len(train(project).held) == len(seeds)


SPOILT_TARGETS = [
    ("sales", halved),
    ("sales", changed("y", lambda y: np.roll(y, 1))),
    ("faults", changed("y", all_of("fine"))),
    ("faults", shuffled),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "spoil"), SPOILT_TARGETS)
def test_the_correction_of_a_spoilt_file_that_was_learned_is_learned_too(start, kind, spoil):
    project, month = start(kind), table(kind, 1, 4000)
    deliver(project, "1.csv", spoil(month))
    train(project)
    retry(project.ledger())
    assert train(project).outcome == "promoted"
    deliver(project, "1.csv", month)
    outcome = train(project)
    assert (outcome.outcome, outcome.reason) == ("promoted", None)
    assert outcome.gate["new"]["candidate"] >= outcome.gate["new"]["live"]
    deliver(project, "2.csv", table(kind, 2))
    assert train(project).reason is None


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "spoil"), SPOILT_TARGETS)
def test_a_held_file_that_comes_again_mended_is_learned_whole(start, kind, spoil):
    project, month = start(kind), table(kind, 1)
    deliver(project, "1.csv", spoil(month))
    train(project)
    deliver(project, "1.csv", month)
    outcome = train(project)
    assert (outcome.outcome, outcome.new_rows, outcome.exit_status) == ("promoted", 2000, 0)


def export(*tables):
    return {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "spoil"), SPOILT_TARGETS)
def test_an_export_that_spoils_learned_rows_is_held(start, kind, spoil):
    project, month = start(kind), table(kind, 1)
    deliver(project, "1.csv", month)
    train(project)
    for name, rows in (("month.csv", month), ("all.csv", export(table(kind, 0, 5000), month))):
        deliver(project, name, spoil(rows))
        assert (train(project).exit_status, project.ledger().live) == (3, 2)


def test_a_few_corrections_do_not_hide_the_spoilt_rows_that_an_export_adds(start):
    project, old = start("sales"), table("sales", 0, 5000)
    old["y"][:5] += 1
    deliver(project, "all.csv", export(old, halved(table("sales", 1, 500))))
    assert "y averages 5" in train(project).reason


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (changed("y", lambda y: np.where(y < 2, 1 - y, y)), "where y is '0' no longer look it"),
        (changed("y", all_of(4)), "of 1,000 rows"),
        (lambda columns: {name: each[columns["y"] == 4] for name, each in columns.items()}, None),
    ],
)
def test_of_many_classes_two_may_not_trade_labels_but_a_file_may_have_just_one(project, change, said):
    def day(seed, rows):
        random = np.random.default_rng(seed)
        y = random.integers(12, size=rows)
        a, b = (np.stack([y % 4, y // 4]) + random.normal(0, 0.3, (2, rows))).round(3)
        return {"a": a, "b": b, "y": y}

    deliver(project, "1.csv", day(0, 4000))
    train(project)
    deliver(project, "2.csv", change(day(1, 1000)))
    outcome = train(project)
    assert said in outcome.reason if said else outcome.version == 2


@pytest.mark.parametrize("is_blank", [True, False])
def test_one_of_many_classes_may_end_but_may_not_be_left_blank(project, is_blank):
    random = np.random.default_rng(0)
    y = random.integers(4, size=3000)
    rows = [*zip((y + random.normal(0, 0.05, 3000)).round(4), map(str, y), strict=True)]
    project.deliver("1.csv", csv(rows[:2000], "a,y"))
    train(project)
    later = [(a, label.replace("0", "")) for a, label in rows[2000:] if is_blank or label != "0"]
    project.deliver("2.csv", csv(later, "a,y"))
    outcome = train(project)
    assert "y is never '0'" in outcome.reason if is_blank else outcome.outcome == "promoted"


def test_a_very_rare_class_survives_a_file_that_lost_it(project):
    def day(seed):
        random = np.random.default_rng(seed)
        a, b, noise = random.normal(size=(3, 5000)).round(3)
        return {"a": a, "b": b, "y": (a + b + 0.2 * noise > 3.3).astype(int)}

    deliver(project, "1.csv", day(10))
    train(project)
    deliver(project, "2.csv", changed("y", all_of(0))(day(12)))
    assert "y is '1' in 0.00% of 5,000 rows" in train(project).reason


@pytest.mark.parametrize(("scale", "said"), [(1 / 255, "other units"), (0, "0 in every row"), (1, None)])
def test_images_are_checked_as_a_whole(project, scale, said):
    patterns = np.random.default_rng(0).integers(40, 200, (4, 1, 6, 6))
    for seed, factor in ((1, 1), (2, scale)):
        random = np.random.default_rng(seed)
        labels = random.integers(4, size=1000)
        pixels = factor * (patterns[labels] + random.integers(-40, 40, (1000, 1, 6, 6)))
        np.savez(project.incoming / f"{seed}.npz", x=pixels.astype(np.float32), y=labels)
        outcome = train(project)
    assert said in outcome.reason if said else outcome.outcome == "promoted"
