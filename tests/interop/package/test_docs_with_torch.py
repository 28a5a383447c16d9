import pytest

from support import docs


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:`torch.jit", "ignore:::lightning")
@pytest.mark.parametrize("page", docs.pages("py"), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    docs.run(page, "py", tmp_path)
