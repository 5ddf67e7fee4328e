"""The manual's examples run, its links lead somewhere, and its configuration reference is the models'."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import pytest

from tests.project import QUICK, ROOT, blobs, csv
from tidemill.config.loading import keys, load_config
from tidemill_flows.cli.arguments import parser

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tidemill ")]


def pages_with(found):
    return pytest.mark.parametrize("page", list(filter(found, PAGES)), ids=lambda page: page.name)


def reference_rows():
    for key, field in keys():
        if field.description:
            default = field.default
            shown = "" if field.is_required() or default in (None, (), {}) else f"`{json.dumps(default)}`"
            yield f"| `{key}` | {shown} | {field.description} |"


def test_the_reference_has_every_key_with_its_default_and_description():
    lines = (ROOT / "docs/configuration.md").read_text("utf-8").partition("## The task file")[0].splitlines()
    assert [line for line in lines if line.startswith("| `")] == list(reference_rows())


@pages_with(bool)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pages_with(lambda page: blocks(page, "toml"))
def test_configs_are_valid(page, tmp_path):
    for block in blocks(page, "toml"):
        (path := tmp_path / "job.toml").write_text(block)
        assert load_config(path, {} if "data" in tomllib.loads(block) else {"data.train": "a.csv"}).data.train


@pages_with(commands)
def test_commands_parse(page):
    for words in commands(page):
        assert parser().parse_args(words).command == words[0]


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, project):
    project.deliver("a.csv", blobs(600, 0))
    project.train()
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=project.folder, check=True)


def test_the_commands_on_versions_run_in_their_order(project):
    for seed in range(2):
        project.deliver(f"{seed}.csv", blobs(600, seed))
        project.train(QUICK)
    for words in commands(ROOT / "docs/retraining.md"):
        project.command(*words)
    assert project.ledger().live == 2
    assert (project.folder / "report.html").exists()


@pytest.mark.slow
def test_the_readmes_commands_lead_from_a_table_to_predictions(project):
    (project.folder / "sales.csv").write_text(csv(blobs(900, 0), "x,y,outcome"))
    (project.folder / "new.csv").write_text(csv([row[:2] for row in blobs(20, 1)], "x,y"))
    for words in commands(ROOT / "README.md"):
        if words[0] != "up":
            project.command(*words)
    assert len((project.folder / "predictions.csv").read_text().splitlines()) == 21
