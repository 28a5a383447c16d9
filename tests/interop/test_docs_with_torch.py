"""The examples that need torch are fenced as `py`, where the others are `python`."""

import re

import pytest

from support import ROOT

PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```py\n" in page.read_text()]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```py\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "example"})
