"""Failures from public bug reports, retyped and model-labelled. Each names its source."""

import random
from pathlib import Path

import pytest
import yaml

from drawbar.findings.failures import exit_reason
from drawbar.findings.logs import excerpt, read_cause
from tests.findings.test_causes import HARMLESS

CASES = yaml.load(Path(__file__).with_name("reported_failures.yaml").read_bytes(), yaml.CSafeLoader)
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def any_of(label):
    return label if isinstance(label, list) else [label]


@each_case
def test_the_labelled_cause_is_found_in_the_excerpt(case):
    label, output = case["label"], excerpt(case["log"], 2048)
    cause = read_cause(output)
    reason = exit_reason("Error", case["exit_code"], output, is_init=False)
    assert reason.name in any_of(label["reason"])
    assert cause.is_certain
    assert any(text in cause.error for text in any_of(label["contains"] or "SIGKILL"))
    found = {"rank": cause.rank, "where": f"{Path(cause.file).name}:{cause.line}"}
    for key, value in found.items():
        assert label[key] is None or value in any_of(label[key])


@each_case
def test_harmless_lines_do_not_change_it(case):
    chance = random.Random(case["name"])
    for _ in range(8):
        longer = "".join(chance.choices(HARMLESS, k=chance.randint(1, 8))) + case["log"]
        assert read_cause(longer) == read_cause(case["log"]), longer
        assert read_cause(excerpt(longer, 2048)) == read_cause(longer)
