"""Public tables, trained with nothing set but the target, the task and the ignored columns.

The reference is scikit-learn's MLP (64, 64), with median imputation, standardisation and one-hot categories.
Every fifth row is the test set.
"""

import csv

import pytest

from tests.project import outside

pytestmark = pytest.mark.slow

PENGUINS = ["studyName", "Sample Number", "Region", "Stage", "Individual ID", "Date Egg", "Comments"]
TABLES = [
    ("sonar.csv", 0, {"target": 60}, "accuracy", 0.878),
    ("ecoli.data", 0, {"target": 8, "ignore": [0]}, "accuracy", 0.856),
    ("penguins_raw.csv", 1, {"target": "Species", "ignore": PENGUINS}, "accuracy", 1.0),
    ("heart_scale", 0, {}, "accuracy", 0.821),
    ("winequality-white.csv", 1, {"target": "quality"}, "r2", 0.399),
    ("letter-recognition.data", 1, {"target": "Letter"}, "accuracy", 0.949),
    ("adult-train.csv", 0, {"target": 14}, "accuracy", 0.830),
    ("adult-test.csv", 0, {"target": 14}, "accuracy", 0.812),
    ("pollution.csv", 1, {"target": "pm2.5", "ignore": ["No"]}, "r2", 0.756),
]


@pytest.mark.parametrize(
    ("name", "header_lines", "data", "metric", "reference"), TABLES, ids=[each[0] for each in TABLES]
)
def test_a_real_table_scores_near_its_reference(name, header_lines, data, metric, reference, project):
    lines = [
        line
        for line in outside(f"../shared/data/{name}").read_bytes().splitlines(keepends=True)
        if line.strip()
    ]
    header, rows = lines[:header_lines], lines[header_lines:]
    (project.incoming / name).write_bytes(
        b"".join(header + [row for n, row in enumerate(rows) if n % 5 != 4])
    )
    (project.folder / name).write_bytes(b"".join(header + rows[4::5]))
    data = {**data, "task": "regression" if metric == "r2" else "classification"}

    project.train({f"data.{key}": value for key, value in data.items()})

    score = project.command("evaluate", "job.toml", name, "--json").json[metric]
    print(f"{name}: {metric} {score:.3f}, reference {reference}")
    assert score >= reference - (0.08 if len(rows) < 1000 else 0.02)
    project.command("predict", "job.toml", name, "-o", "out.csv")
    with (project.folder / "out.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) == len(rows[4::5])


def test_the_two_adult_files_give_two_classes_or_a_refusal(project):
    for order, name in enumerate(["adult-train.csv", "adult-test.csv"]):
        (project.incoming / f"{order}-{name}").write_bytes(outside(f"../shared/data/{name}").read_bytes())
    assert '{"<=50K." = "<=50K", ">50K." = ">50K"}' in project.command("ingest", "job.toml", status=2).stderr
    aliases = 'data.aliases={"<=50K." = "<=50K", ">50K." = ">50K"}'
    assert project.command("ingest", "job.toml", "--set", aliases, "--json").json["new_rows"] == 16_281
