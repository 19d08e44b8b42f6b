"""Redraws the pictures in docs/images, by running the pages that save them."""

import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main() -> None:
    with contextlib.chdir(DOCS / "images"):
        for page in sorted(DOCS.rglob("*.md")):
            code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
            if "savefig" in code:
                exec(code, {})


if __name__ == "__main__":
    main()
