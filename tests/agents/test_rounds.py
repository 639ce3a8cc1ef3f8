"""A trickle is gathered into rounds."""

from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from engine.runtime.rounds import Rounds

GAPS_S = st.lists(st.sampled_from([0, 0.001, 0.03, 0.1, 0.7, 1, 4]), min_size=1, max_size=200)


@given(GAPS_S, st.sampled_from([0, 0.25, 1]))
def test_nothing_waits_over_a_period_and_rounds_keep_their_pace(gaps_s, period_s):
    rounds, times_s = Rounds(period_s), list(accumulate(gaps_s))
    waits_s = [rounds.wait_s(now_s) for now_s in times_s]
    assert waits_s[0] == 0 and max(waits_s) <= period_s + 1e-9
    awaited = {round(now_s + wait_s, 6) for now_s, wait_s in zip(times_s, waits_s, strict=True) if wait_s}
    assert len(awaited) * period_s <= times_s[-1] - times_s[0] + period_s + 1e-6
    for gap_s, wait_s in zip(gaps_s, waits_s, strict=True):
        assert wait_s == 0 or gap_s < 4


def test_ten_events_a_second_make_one_round_a_second():
    rounds = Rounds(1)
    begins_s = {round(tenth / 10 + rounds.wait_s(tenth / 10), 6) for tenth in range(600)}
    assert 60 <= len(begins_s) <= 63
