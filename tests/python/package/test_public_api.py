from support import ROOT, api


def test_every_name_argument_and_flag_is_pinned():
    modules = ("cuda", "nn", "nn.functional", "safetensors", "safetensors.numpy")
    api.check(ROOT / "tests/golden/api.txt", "fatwood", *(f"fatwood.{module}" for module in modules))
