import pytest

from srmamba_ros.core.sensor.fit import Fit, Verdict, judge


@pytest.mark.parametrize(
    ("usual", "now", "verdict"),
    [(40, 3, Verdict.FITS), (0, 40, Verdict.FITS), (18_000, 40, Verdict.MISFIT)],
)
def test_few_regular_pixels_matter_only_where_many_are_usual(usual, now, verdict):
    fit = Fit(measured=20_000, seeds=20_000, fitting=20_000, beams=16)
    assert judge(fit._replace(regular=now), fit._replace(regular=usual)) is verdict
