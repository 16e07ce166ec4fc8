"""The build under test, which the variable RUNNEL names, and the manual's blocks."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RUNNEL", ROOT / "build/runnel")).resolve().parent
DIGITS = ROOT / "examples/digits"
PAGES = sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")])


class Block(NamedTuple):
    language: str
    words: list
    prints: str
    text: str

    @property
    def file(self):
        return next((word.removeprefix("file=") for word in self.words if word.startswith("file=")), None)


def blocks_of(page):
    found = re.findall(
        r"^```(\w+)(.*?)(?: prints=(.*?))?\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S
    )
    return [Block(language, words.split(), prints, text) for language, words, prints, text in found]


def save_files(page, folder):
    for block in blocks_of(page):
        if block.file:
            (folder / block.file).parent.mkdir(exist_ok=True)
            (folder / block.file).write_text(block.text)


def run(*command, timeout=300, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
