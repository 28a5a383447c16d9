from support import ROOT, api


def test_every_name_and_argument_is_pinned():
    modules = ("distributed", "safetensors.torch", "torch", "torch.lightning")
    api.check(ROOT / "tests/golden/api-with-torch.txt", *(f"fatwood.{module}" for module in modules))
