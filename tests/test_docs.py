"""Each Python block of the manual, and each example, runs as a script of its own."""

import os
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.peers import CHECKOUT, run


def blocks():
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if token.type == "fence" and token.info.split()[:1] == ["python"]:
                yield pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")


def run_script(script, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run(sys.executable, script, cwd=folder, env={**os.environ, "PATH": path}, timeout=60)


@pytest.mark.parametrize("source", list(blocks()))
def test_block_runs(source, tmp_path):
    script = tmp_path / "block.py"
    script.write_text(source, encoding="utf-8")
    run_script(script, tmp_path)


@pytest.mark.parametrize("example", sorted(CHECKOUT.glob("examples/**/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path):
    run_script(example, tmp_path)
