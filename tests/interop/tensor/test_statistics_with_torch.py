"""Scans, searches, histograms, distances, products and complex numbers."""

import pytest

from support import FLOATS
from trials import ALL, INTEGERS, NUMBERS, WIDE, compare, lines


@pytest.mark.parametrize(
    "expression",
    lines("""
    x.cumprod(dim), T.cumprod(x, axis=dim, dtype=T.float64), x.cumsum(axis=dim)
    x.cumsum_(dim)
    x.cumprod_(dim)
    d.coarse().cummax(dim), T.cummin(d.coarse(), dim), d.like(()).cummax(0)
    x.median(), x.median(dim, d.flag()).values
    d.coarse().count_nonzero(), T.count_nonzero(d.coarse(), d.dims())
    x.sum(axis=dim, keepdims=True), T.amax(x, axis=dim), x.max(axis=dim).values, T.min(x, other=d.like())
    d.mask().any(axis=dim, keepdims=True), x.sort(axis=dim).values, x.argmin(axis=dim)
    d.coarse().unique(), T.unique(d.coarse(), return_inverse=True, return_counts=True)
    T.unique(d.coarse(), return_counts=d.flag(), return_inverse=d.flag(), dim=dim)
    T.unique_consecutive(d.coarse(), return_inverse=d.flag(), return_counts=d.flag()), d.coarse(()).unique()
    d.coarse().unique_consecutive(return_counts=True, dim=dim)
    T.isin(d.coarse(), d.coarse((2,)), invert=d.flag()), T.isin(x, 1), T.isin(1, x), T.isin(x, d.like((0,)))
    T.searchsorted(d.coarse().sort().values, d.coarse((*d.shape[:-1], 3)), right=d.flag())
    T.searchsorted(d.like((7,)).sort().values, d.pick(x, 1, 0.5), side=d.pick("left", "right"), out_int32=d.flag())
    T.searchsorted((rows := d.like((7,))), x, sorter=rows.argsort())
    T.bucketize(d.coarse(), d.coarse((4,)).sort().values, right=d.flag())
    T.bincount(d.positions((d.extent,), 6), minlength=d.int(0, 8))
    d.positions((9,), 6).bincount(d.like((9,)))
    d.like(d.extents(2)).trace()
    """),
)
def test_an_operation_on_numbers(expression):
    compare(expression, NUMBERS, slack=2)


@pytest.mark.parametrize(
    "expression",
    lines("""
    d.special().cummax(dim), d.special().cummin(dim), d.special().median(dim).values, d.special().median()
    x.median(dim)
    T.isin(d.special(), d.special()), T.bucketize(d.special(), T.tensor([-1.0, 0.0, 0.5]), right=d.flag())
    T.unique_consecutive(d.special(), return_counts=True)
    x.histc(d.int(1, 9)), T.histc(x, 5, -1, 0.5), T.histc(d.coarse(), bins=3, min=0, max=2), (x * 0).histc(4)
    T.var_mean(x, dim, keepdim=True), T.std_mean(x, d.dims(), correction=0), T.var_mean(x, unbiased=False)
    x.softmax(axis=dim), x.mean(axis=dim, keepdims=True), x.var(axis=dim, unbiased=False)
    T.cdist(d.like((2, 1, 3, d.extent)), d.like((3, d.int(0, 4), d.extent)), d.pick(0, 1, 2, 3.5, T.inf))
    T.cosine_similarity(x, d.like(d.broadcasting()), dim), F.cosine_similarity(x * 0, x, dim=dim, eps=1e-3)
    T.linalg.norm(x), T.linalg.norm(x, dim=dim, keepdim=True), T.linalg.norm(x, d.pick(0, 1, 3, T.inf), dim)
    T.linalg.norm(x, d.pick(None, "fro", 1, -1, T.inf, -T.inf), d.dims(2), d.flag())
    T.linalg.norm(d.like(d.extents(d.int(1, 2))), d.pick(1, T.inf), keepdim=d.flag(), dtype=T.float64)
    T.linalg.vector_norm(x), T.linalg.vector_norm(x, d.pick(1, 2, -T.inf), d.dims(), keepdim=d.flag())
    T.view_as_complex(d.like((*d.shape, 2)).clone()) * T.polar(d.like(d.shape[-1:]), d.like(d.shape[-1:]))
    (z := T.polar(x, d.like())).abs(), z.real, z.imag, z * 2, d.like() * z, z.is_complex(), x.is_complex(), x.real
    (z := T.polar(x, d.like())) + T.polar(y := d.like(d.broadcasting()), y), z - y, y - z, 1 - z, z + y.double()
    T.polar(x, d.like()).conj().clone(), T.conj(x), T.polar(x, d.like()) + d.like(d.broadcasting(), "int32")
    T.cat([z := T.polar(x, d.like()), T.polar(y := d.like(d.resized(2)), y)], dim), T.stack([z, z * 2], dim)
    (z := T.polar(x, d.like()))[d.mask()], z[..., d.positions((3,), d.shape[-1])], z[d.positions((2, 2), len(x))]
    T.special.expit(x), T.special.gammaln(x.abs()), T.special.erfc(x), T.special.log_softmax(x, dim)
    T.stft(d.like((2, 40)), 8, return_complex=True).abs(), d.like((30,)).stft(9, 3, return_complex=False)
    T.stft(d.like((40,)), 12, 5, 7, d.like((7,)), d.flag(), "constant", d.flag(), d.flag(), return_complex=True)
    """),
)
def test_an_operation_on_floats(expression):
    compare(expression, WIDE, slack=2)


@pytest.mark.parametrize(
    "expression",
    lines("""
    T.mm(d.like((2, d.extent)), d.like((d.extent, 3))), d.like((2, 3)).mv(d.like((3,))), d.like((3,)).dot(d.like((3,)))
    T.addmm(d.like(d.pick((3,), (2, 1), ())), d.like((2, d.extent)), d.like((d.extent, 3)), beta=2, alpha=3)
    d.like((2, 3)).addmm_(d.like((2, 4)), d.like((4, 3)))
    T.baddbmm(d.like((2, 1, 3)), d.like((2, 4, d.extent)), d.like((2, d.extent, 3)), beta=d.pick(0, 1), alpha=2)
    T.cross(d.like(d.resized(3)), d.like(d.resized(3)), dim), d.like((2, 3)).cross(d.like((2, 3)))
    """),
)
def test_a_product(expression):
    compare(expression, [*FLOATS, *INTEGERS], slack=8)


def test_a_beta_of_zero_ignores_nan():
    compare("T.addmm(T.full((1,), T.nan), d.like((2, 4)), d.like((4, 3)), beta=0)", ["float32"], 1)


EQUATIONS = """
    ij,jk->ik  ij,jk  ba  ii  ii->i  iij,j->ji  iji->j  i,j->ij  i,i  ij->  ,i->i  ,  bhqd,bhkd->bhqk  bhwc,hkc->bhwk
    ab,bc,cd->ad  a,ab,b  ab,ab,ab->b  abc,cd->d  aB,BA  ...ij,...jk->...ik  ...i,i  i...,...->...i  ...,...->
    a...b->ba  abcd,abcd->abcd  bn,anm,bm->ba
""".split()


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation):
    terms = equation.split("->")[0].split(",")
    sizes = "(sizes := {letter: d.int(0 if 0 in d.shape else 1, 4) for letter in 'abcdhijkmnqwAB'})"
    shapes = [
        "".join("*d.broadcasting(), " if one == "." else f"sizes[{one!r}], " for one in term.replace("...", "."))
        for term in terms
    ]
    operands = ", ".join(f"d.like(({shape}))" for shape in shapes)
    compare(f"{sizes} and T.einsum({equation!r}, {operands})", [*WIDE, "int64"], 15, slack=8)


def test_einsum_broadcasts_letters_and_takes_spaces_and_a_list():
    compare("T.einsum('b i, b i -> b', [d.like((d.pick(1, 3), 4)), d.like((3, d.pick(1, 4)))])", WIDE)


def test_einsum_of_one_operand_is_a_view():
    compare("T.einsum('i...->...i', x).fill_(1)", ALL, 5)


@pytest.mark.parametrize(
    "expression",
    lines("""
    T.cdist(d.like((3, 150, 70)), d.like((3, 130, 70)), compute_mode="donot_use_mm_for_euclid_dist")
    T.searchsorted(d.like((300, 90)).sort().values, d.like((300, 200)))
    d.like((200, 300)).median(0), d.like((200, 300)).cummax(0)
    d.like((50, 700)).index_add_(0, d.positions((90,), 50), d.like((90, 700)))
    """),
)
def test_an_operation_that_is_large_enough_for_several_tasks(expression):
    compare(expression, ["float32"], 1, slack=2)
