import pytest

from benchmarks.against import Timing, judge


@pytest.mark.parametrize(
    ("milliseconds", "draft_tokens", "miss"),
    [
        ((10.1, 10.1, 30), 15, None),  # one disturbed round decides nothing
        ((10.3, 10.3, 9), 15, "a step takes over 1.02 times as long"),
        ((5, 5, 5), 7, "the versions checked unlike numbers of draft tokens"),
    ],
)
def test_only_like_work_in_like_time_meets_the_target(milliseconds, draft_tokens, miss):
    ours = [Timing(each, draft_tokens, 1) for each in milliseconds]
    assert judge([Timing(10, 15, 1)] * 3, ours)[1] == miss
