"""Tidemill works when installed outside the checkout, and declares just what it imports."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.project import ROOT, Project, blobs
from tests.test_manual import blocks

ROOTS = ("src", "flows", "kernels")
WITHOUT_EXTRAS = """
import tidemill
rows = {"x": range(200), "y": [each > 99 for each in range(200)]}
assert tidemill.train(rows, hidden=[8], epochs=9, store="bare.store", executor="dask").model.predict({"x": 190})
try:
    import tidemill.sklearn
except ImportError as error:
    print(error)
"""


def normal(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def test_the_dependencies_are_what_the_source_imports():
    modules = set()
    for path in (path for root in ROOTS for path in (ROOT / root).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                modules |= {name.partition(".")[0] for name in names}
    extras, only_types = (
        {"cupy", "cupyx", "joblib", "nvmath", "onnx", "sklearn"},
        {"_typeshed", "pydantic_core", "typing_extensions"},
    )
    modules -= sys.stdlib_module_names | extras | only_types
    providers = packages_distributions()
    imported = {normal(providers[name][0]) for name in modules if not name.startswith("tidemill")}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # Dask imports these for its dashboard and its certificates, and doesn't require them.
    assert set(map(normal, declared)) == imported | {"bokeh", "cryptography"}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The source as it is now, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ROOTS:
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run("git", *identity, *words, cwd=folder)
    return folder


@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_the_same_working_program(repository, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, python, tidemill = (tmp_path / "venv/bin" / name for name in ("pip", "python", "tidemill"))
    run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    sources = {
        str(Path(*Path(name).parts[1:]))
        for name in run("git", "ls-files", *ROOTS, cwd=repository).splitlines()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == sources

    for kind, origin in {"wheel": wheel, "git": f"git+{repository.as_uri()}"}.items():
        run(pip, "uninstall", "--yes", "tidemill")
        run(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", origin)
        project = Project(tmp_path / kind)
        project.deliver("a.csv", blobs(600, 0))
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        here = {"cwd": project.folder, "env": environment}
        assert json.loads(run(tidemill, "train", "job.toml", "--json", **here))["outcome"] == "promoted"
        assert "Version 2" in run(tidemill, "demo", **here)
        if kind == "wheel":
            assert "needs scikit-learn" in run(python, "-c", WITHOUT_EXTRAS, **here)
            run(
                pip,
                "install",
                "--no-compile",
                "--constraint",
                ROOT / "constraints.txt",
                f"{wheel}[sklearn]",
                "pandas",
            )
        run(python, "-c", "\n".join(blocks(ROOT / "docs/python.md", "python")), **here)
