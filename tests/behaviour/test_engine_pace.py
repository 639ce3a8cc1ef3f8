"""How far `Engine`'s decisions may trail its events when nobody calls `sync`."""

from outside import action, event, request

from engine import Engine


def test_decisions_trail_by_a_hundredth_of_the_events_or_a_second_at_most():
    time_ms = 1_800_000_000_000
    engine = Engine(policy="thompson", clock=lambda: time_ms)
    engine.put_actions([action("a")])

    def trials_after(numbers):
        engine.record_impressions([event(number) for number in numbers])
        [decision] = engine.decide([request(0)])
        return round(1 / decision.actions[0].propensity) - 2

    assert trials_after(range(1)) == 1
    assert trials_after(range(1, 1_000)) == 1_000
    assert trials_after(range(1_000, 1_005)) == 1_000
    assert trials_after(range(1_005, 1_011)) == 1_011
    assert trials_after([1_011]) == 1_011
    time_ms += 1_000
    assert trials_after([]) == 1_012
    engine.record_impressions([event(1_012)])
    engine.sync()
    assert trials_after([]) == 1_013
