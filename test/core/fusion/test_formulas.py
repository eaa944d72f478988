"""A fused formula against the same formula run by PyTorch."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from srmamba_ros.core.fusion import fused, fusing, kernel
from srmamba_ros.core.fusion.functions import FUNCTIONS
from srmamba_ros.core.image.tensors import around, sample, shift_columns, shift_rows

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan]
FORMULAS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "rsub": lambda x, y: 2 - x,
    "rdiv": lambda x, y: 2 / x,
    "and": lambda x, y: (x > 0) & (y > 0),
    "or": lambda x, y: (x > 0) | (y > 0),
    "invert": lambda x, y: ~(x > y),
    "float": lambda x, y: (x > y).float(),
    "where": lambda x, y: x.where(x > y, 3.0),
    "clamp": lambda x, y: torch.stack([x.clamp(-1, 2), x.clamp(min=y), x.clamp(max=y)]),
    "logit": lambda x, y: x.logit(1e-4),
    "addcmul": lambda x, y: torch.addcmul(x, x, y),
    "lerp": lambda x, y: torch.lerp(x.nan_to_num(0, 0, 0), y.nan_to_num(0, 0, 0), y.sigmoid()),
    **{
        name: lambda x, y, name=name: getattr(torch, name)(x)
        for name in (
            *("neg", "abs", "sqrt", "floor", "round", "exp", "log", "nan_to_num", "square"),
            *("sign", "sin", "cos", "sigmoid"),
        )
    },
    "ones_like": lambda x, y: y + torch.ones_like(x),
    "zeros_like": lambda x, y: y + torch.zeros_like(x),
    "tan": lambda x, y: x.clamp(-1.5, 1.5).tan(),
    "atan2": lambda x, y: torch.atan2(x.nan_to_num(0, 9, -9), y.nan_to_num(0, 9, -9)),
    **{
        name: lambda x, y, name=name: getattr(torch, name)(x, y)
        for name in ("lt", "le", "eq", "gt", "ge", "copysign", "maximum", "minimum")
    },
}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


def assert_fuses(formula, *arguments):
    """The second call does not reach the formula, and gives what it would."""
    calls = []

    @fused
    def counted(*given):
        calls.append(1)
        return formula(*given)

    with fusing():
        counted(*arguments)
        result = counted(*arguments)
    assert len(calls) == 1
    expected = formula(*arguments)
    torch.testing.assert_close(result, expected, rtol=2e-5, atol=2e-6, equal_nan=True)


def test_every_function_is_checked():
    assert FORMULAS.keys() == FUNCTIONS.keys()


@pytest.mark.parametrize("name", FORMULAS)
def test_a_function_is_pytorchs_for_ordinary_and_special_values(name):
    sizes = 10 ** torch.linspace(-4, 1.3, 60)
    values = torch.cat([torch.tensor(SPECIAL), sizes, -sizes])
    assert_fuses(FORMULAS[name], *torch.meshgrid(values, values, indexing="ij"))


@pytest.mark.parametrize("columns", [8, 9, 15, 64])
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_neighbours_wrap_round_the_turn_and_end_at_the_top_and_bottom(rows, columns):
    def formula(x):
        twice = shift_rows(shift_rows(x + 1, 1) + 1, -1)
        beside = shift_columns(shift_columns(x, -2) * x, 3)
        return twice, beside, around(x, 4).amax(0), shift_rows(x < 1, -1)

    assert_fuses(formula, noise(2, rows, columns))


def test_arguments_may_be_nested_strided_narrow_and_of_other_types():
    def formula(pair, by_row, by_column, mask, scale):
        return (pair[0].float() + pair[1] * by_row + by_column).where(mask, scale).sum(0)

    x = noise(3, 40, 4).mT[..., ::2]
    assert_fuses(formula, (x.bfloat16(), x), noise(4, 1).bfloat16(), noise(20).half(), x > 0, 0.25)


def test_a_loop_serves_other_sizes_and_floats_and_is_made_anew_for_other_integers():
    traced = []

    @fused
    def formula(x, scale, step):
        traced.append(step)
        return shift_columns(x, step) * scale

    for columns, scale, step in ((16, 2.0, 1), (33, 3.0, 1), (16, 2.0, 2)):
        with fusing():
            result = formula(x := noise(columns // 4, columns), scale, step)
        assert torch.equal(result, x.roll(-step, 1) * scale)
    assert traced == [1, 2]


def test_sampling_reads_the_named_pixels_and_never_outside_the_table():
    table = noise(2, 5, 7)
    row, column = (noise(size, 24).abs().mul(2).floor().clamp(max=4) for size in (3, 1))
    assert_fuses(sample, table, row, column.expand(3, -1))
    wild = torch.tensor([[-1, 7, 1e9, -1e30, math.nan, math.inf, -math.inf, 2**31]])
    with fusing():
        found = fused(sample)(table, wild, wild)
    assert torch.isin(found, table).all()


def test_threads_share_the_rows(monkeypatch):
    monkeypatch.setattr(kernel, "WORTH_THREADS", 0)
    assert_fuses(lambda x: shift_rows(x, 1) - x, noise(7, 50))


@pytest.mark.parametrize("shape", [(3, 7), (0, 16), (3, 0)])
def test_an_image_too_small_for_the_loop_is_left_to_pytorch(shape):
    with fusing():
        assert torch.equal(fused(torch.neg)(x := noise(*shape)), -x)


def test_images_that_do_not_broadcast_are_refused():
    with fusing(), pytest.raises(RuntimeError, match="must match"):
        fused(torch.add)(noise(2, 16), noise(2, 24))


@pytest.mark.parametrize("formula", [torch.tanh, lambda x: x.sum(-1), lambda x: x + torch.ones(1)])
def test_what_cannot_be_fused_runs_as_it_is_with_one_warning(formula, caplog):
    marked, x = fused(formula), noise(4, 16)
    with fusing():
        assert all(torch.equal(marked(x), formula(x)) for _ in range(2))
    assert caplog.text.count("could not be fused") == 1


def test_outside_the_context_and_on_other_threads_a_formula_has_gradients():
    square, x = fused(torch.square), noise(2, 16).requires_grad_()
    with fusing(), ThreadPoolExecutor(1) as other:
        assert other.submit(square, x).result().requires_grad
    assert square(x).requires_grad
