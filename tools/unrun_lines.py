"""Fails if a kernel line did not run in a build with --coverage, since a sanitizer says nothing of such lines.

Takes the build's folder. Lines that are excused are listed with their reasons in unrun_lines.toml.
"""

import json
import re
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
KERNELS = ROOT / "crcx_ext"
Place = tuple[Path, int]


def cython_places(generated: Path) -> list[Place | None]:
    """For each line of the generated C, the Cython line that it came from, which a comment names."""
    places: list[Place | None] = []
    place = None
    for text in generated.read_text().splitlines():
        if named := re.match(r'\s*/\* "(crcx_ext/[^"]+)":(\d+)$', text):
            place = ROOT / named[1], int(named[2])
        elif re.match(r'}|\s*/\* ("|function exit code)', text):  # Cython's own code follows
            place = None
        places.append(place)
    return places


def run_counts(build: Path) -> Counter[Place]:
    [counts_file] = build.rglob("kernels.gcda")
    printed = subprocess.run(["gcov", "--json-format", "--stdout", counts_file], capture_output=True, check=True)
    counts: Counter[Place] = Counter()
    for source in json.loads(printed.stdout)["files"]:
        path = (ROOT / source["file"]).resolve()
        if path.name == "kernels.c":
            places = cython_places(path)
            for line in source["lines"]:
                if place := places[line["line_number"] - 1]:
                    counts[place] += line["count"]
        elif path.is_relative_to(KERNELS):
            for line in source["lines"]:
                counts[path, line["line_number"]] += line["count"]
    return counts


def main(build: Path) -> int:
    counts = run_counts(build)
    excuses = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    unrun = [place for place, count in sorted(counts.items()) if not count]
    unexcused = 0
    for path, number in unrun:
        name = path.relative_to(KERNELS).as_posix()
        text = path.read_text().splitlines()[number - 1].strip()
        if text not in excuses.get(name, {}):
            print(f"crcx_ext/{name}:{number}: did not run: {text}")
            unexcused += 1
    print(f"{len(counts) - len(unrun):,} of {len(counts):,} kernel lines ran; {unexcused} others have no excuse")
    return 1 if unexcused or not counts else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
