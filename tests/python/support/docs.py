"""The examples in the README and the docs. Those that need torch are fenced as `py`, and the others as `python`."""

import contextlib
import re

import pytest

from support import ROOT


def _examples(page, fence):
    return re.findall(rf"```{fence}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def pages(fence):
    found = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if _examples(page, fence)]
    assert found, f"no page has an example fenced as {fence}"
    return found


def run(page, fence, folder):
    """Runs the page's examples in `folder`, as one program, which can import what it writes there."""
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        exec(compile("\n".join(_examples(page, fence)), page, "exec"), {"__name__": "example"})
