"""The Python examples of the README and the manual run as written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    path
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.name)
def test_examples(page):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert any("assert" in example for example in examples)
    exec("\n".join(examples), {})
