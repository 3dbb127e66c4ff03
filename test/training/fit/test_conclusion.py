import pytest

from repair_racing.training.fit.conclusion import FitContext, conclude_source_domain, conclude_target_domain

CONTEXT = FitContext("models:=out controller:=plain", True, 0.8)


def build_report(unrepaired=0.2, after=0.05, clean=0.0, correlation=0.8, deviations=(0.2, 0.1), flagged_fraction=1.0):
    return {
        "driver_correlation": correlation,
        "false_alarm_rate": float(clean > 0),
        "corrupted": {"unrepaired": unrepaired, "after": after},
        "conditions": {
            "clean": {"after": clean},
            "venue": {"unrepaired": deviations[0], "after": deviations[1], "flagged_after": flagged_fraction},
        },
    }


@pytest.mark.parametrize(
    ("values", "context", "expected", "cause"),
    [
        ({}, CONTEXT, "helps", "0.25 times"),
        ({"unrepaired": 0.01, "after": 0.001}, CONTEXT, "not_needed", "0.010"),
        ({"after": 0.19}, CONTEXT, "does_not_help", "0.95 times"),
        ({"clean": 0.1}, CONTEXT, "does_not_help", "100% of clean frames"),
        ({"correlation": 0.1}, CONTEXT, "helps", "0.25 times"),
        ({"correlation": 0.1}, CONTEXT._replace(training_correlation=-0.2), "does_not_help", "does not follow"),
        ({}, CONTEXT._replace(drive_arguments=""), "does_not_help", "no pilot"),
    ],
)
def test_source_domain_conclusion(values, context, expected, cause):
    conclusion, reason, next_step = conclude_source_domain(build_report(**values), context)
    assert conclusion == expected and cause in reason
    assert ("models:=" in next_step) == (expected != "does_not_help")


@pytest.mark.parametrize(
    ("values", "unrepaired", "after", "expected", "cause"),
    [
        ({"flagged_fraction": 0.0}, -0.21, -0.21, "does_not_help", "gate opens on only 0%"),
        ({}, -0.21, 0.2, "does_not_help", "0.20 with it"),
        ({}, 0.39, 0.64, "helps", "0.64 with it"),
        ({"flagged_fraction": 0.0}, 0.75, 0.75, "not_needed", "0.75"),
        ({}, None, None, "helps", "not tested"),
        ({"deviations": (0.01, 0.005)}, None, None, "not_needed", "not tested"),
        ({"deviations": (0.2, 0.2)}, None, None, "does_not_help", "not tested"),
    ],
)
def test_target_domain_conclusion(values, unrepaired, after, expected, cause):
    result = conclude_target_domain(build_report(**values), CONTEXT, {"unrepaired": unrepaired, "after": after})
    assert result.conclusion == expected and cause in result.reason
    assert ("Do not drive" in result.next_step) == (expected == "does_not_help")
