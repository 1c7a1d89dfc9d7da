import numpy as np
import pytest
from support.calls import INVALID, refused, two_phase

SCORES, WEIGHT = np.float32([[-1, -2], [-np.inf, np.nan]]), np.ones(2, np.float32)


@pytest.mark.parametrize("target", [2, -1])
def test_a_target_that_is_no_class_is_refused(target):
    loss, total = np.ones((2, 1), np.float32)
    with refused(INVALID, naming=["target", str(target)], untouched=[loss, total]):
        two_phase("NLLLoss", SCORES, np.int64([0, target]), WEIGHT, 1, -100, loss, total)


def test_an_ignored_row_is_not_read():
    loss, total = np.ones((2, 1), np.float32)
    two_phase("NLLLoss", SCORES, np.int64([1, -100]), WEIGHT, 1, -100, loss, total)
    assert (loss, total) == (2, 1)


def test_multilabel_margins_of_infinite_scores():
    scores = np.float32([[np.inf, 1, 2], [0, -np.inf, 2], [0, np.inf, 2], [np.nan, 1, 2]])
    losses, is_target = np.empty(4, np.float32), np.empty_like(scores)
    two_phase("MultilabelMarginLoss", scores, np.int64([[0, -1, 0]] * 4), 0, losses, is_target)
    np.testing.assert_array_equal(losses, [0, 1, np.inf, np.nan])
