"""Follows each guide as a reader would: saves its files, runs its commands and compares their output."""

import os
import re
import subprocess

import pytest
from support import ROOT

BLOCK = re.compile(r"(?ms)(?:as `(?P<file>[\w.]+)`:\n\n)?^```(?P<language>\w+)\n(?P<body>.*?)^```$")
END = "==== end of a block"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The C library as docs/install.md leaves it. The Python package is on PYTHONPATH already."""
    stage, build = tmp_path_factory.mktemp("installed"), ROOT / "build/guides"
    for arguments in (
        ("-S", ROOT, "-B", build, "-G", "Ninja", "-DSLW_BUILD_TESTS=OFF", "-DSLW_WITH_CUDA=OFF"),
        ("--build", build),
        ("--install", build, "--prefix", stage),
    ):
        subprocess.run(["cmake", *arguments], stdout=subprocess.DEVNULL, check=True)
    return {
        **os.environ,
        "PATH": f"{stage}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(next(stage.glob("lib*/**/pkgconfig"))),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }


def pattern(shown):
    """Each line must appear, in order. Spacing and decimal fractions may differ, and ... stands for anything."""

    def line(text):
        words = re.escape(" ".join(text.split())).replace(r"\.\.\.", ".*")
        return re.sub(r"\d+\\\.\d+", lambda _: r"[\d.]+", words).replace(r"\ ", " +")

    return "(?s:.*)".join(f"^ *{line(text)} *$" for text in shown.splitlines())


@pytest.mark.parametrize(
    ("shown", "printed", "matches"),
    [
        ("sum 42 in 0.143 s", "noise\nsum  42 in 2.5 s\n", True),
        ("sum 42 in 0.143 s", "sum 43 in 0.143 s\n", False),
        ("* fp8 ...\ndone", "* fp8   7 ms\nmore\ndone\n", True),
        ("* fp8 ...\ndone", "done\n* fp8   7 ms\n", False),
    ],
)
def test_how_output_is_compared(shown, printed, matches):
    assert bool(re.search(pattern(shown), printed, re.MULTILINE)) == matches


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda path: path.stem)
def test_guide(guide, environment, tmp_path):
    for folder in "examples", "launch":
        (tmp_path / folder).symlink_to(ROOT / folder)
    commands, shown = [], {}
    for block in BLOCK.finditer(guide.read_text()):
        if block["file"]:
            (tmp_path / block["file"]).write_text(block["body"])
        elif block["language"] == "sh":
            commands.append(f"{block['body']}echo '{END}'\n")
        elif block["language"] == "text":
            shown[len(commands) - 1] = block["body"]
    assert shown

    script = ["bash", "-euo", "pipefail", "-c", "".join(commands)]
    result = subprocess.run(
        script, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, timeout=900
    )
    if result.returncode == 77:
        pytest.skip(f"netlab cannot build its network here: {result.stderr.strip()}")
    assert result.returncode == 0, result.stdout + result.stderr
    printed = result.stdout.split(END)
    for index, text in shown.items():
        assert re.search(pattern(text), printed[index], re.MULTILINE), f"{text}is not in\n{printed[index]}"
