"""Measures sections of docs/performance.md, and rewrites them. The other sections stay as they are.

A section is two files in sections/. NAME.py has `measure(out: Path)`, which runs benchmarks and saves their results
in that folder, and `fill(results: Results) -> dict[str, str]`, which makes tables of them. NAME.md is the section's
text, with a `$key` for each table and `$machine` for where it was measured.
"""

import argparse
import importlib
import os
import re
from pathlib import Path
from string import Template

from .results import Results

SECTIONS = (
    *("allreduce", "codecs", "pytorch", "backend", "preload"),
    *("inference", "decode", "sampler", "scheduler", "federated", "scale"),
)
HERE = Path(__file__).parent
PAGE = Path("docs/performance.md")
SAVED = Path("build/performance").resolve()


def machine() -> str:
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    details = [f"{key.removeprefix('cpu ')} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    return (
        f"{os.cpu_count()} cores of an {facts.get('model name', os.uname().machine)} ({', '.join(details)})"
    )


def rewrite(name: str, text: str) -> None:
    _, *parts = re.split(r"(?m)^<!-- section (\w+) -->\n", PAGE.read_text())
    texts = {**dict(zip(parts[::2], parts[1::2], strict=True)), name: text}
    body = (f"<!-- section {each} -->\n{texts[each].rstrip()}\n" for each in SECTIONS if each in texts)
    PAGE.write_text("\n".join([(HERE / "page.md").read_text(), *body]))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev performance", description="Measures the performance page again."
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (all)")
    parser.add_argument("--saved", action="store_true", help=f"take the last results, from {SAVED}")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; the sections are {', '.join(SECTIONS)}")

    SAVED.mkdir(parents=True, exist_ok=True)
    os.environ.pop("SLW_PROFILE", None)
    for name in options.sections or SECTIONS:
        section = importlib.import_module(f".sections.{name}", __package__)
        if not options.saved:
            section.measure(SAVED)
        template = Template((HERE / "sections" / f"{name}.md").read_text())
        rewrite(name, template.substitute(section.fill(Results(SAVED)), machine=machine()))


if __name__ == "__main__":
    main()
