"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

from gpurt.cli import app, demo_model

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPURT_DEVICE", device)
    onnx.save(demo_model.build(), "model.onnx")
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})


def commands():
    """All that need neither a second GPU, a cluster nor a training library."""
    lines = [line for page in PAGES for text in examples(page, "sh") for line in text.splitlines()]
    found = (re.search(r"(?:^|&& )gpurt ([^|#]*)", line) for line in lines)
    return sorted({m[1].strip() for m in found if m and not re.search("cuda:1|tcp:|ubj", m[1])})


@pytest.mark.parametrize("command", commands())
def test_commands_run(command, device, tmp_path, monkeypatch):
    if command.startswith("compare") and "--device" not in command and device == "cpu":
        pytest.skip("it compares a GPU with the CPU")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPURT_DEVICE", device)
    onnx.save(demo_model.build(), "model.onnx")
    Path("customers.csv").write_text("id,months,spend,tickets,plan,region\n007,3,25,4,pro,west\n")
    result = CliRunner().invoke(app, command.replace("100000", "100").split())
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
