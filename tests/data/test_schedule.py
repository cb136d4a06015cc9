import pytest

from lit_rl.data.schedule import Schedule
from lit_rl.progress import Progress


def test_env_steps_decay_and_updates_follow_phases():
    decaying = Schedule(env_steps=40, env_steps_decay=0.999, min_env_steps=15)
    assert [decaying.get_env_step_count(Progress(iterations=n)) for n in (0, 100, 692, 5000)] == [
        40,
        36,
        20,
        15,
    ]
    slowing = Schedule(updates=8, warmup_steps=100, slow_after=50, slow_updates=2)
    counters = [(99, 5), (100, 5), (1000, 50), (1020, 51)]
    assert [slowing.get_update_count(Progress(steps=s, env_steps=e)) for s, e in counters] == [0, 8, 8, 2]


def test_slow_phase_applies_only_while_score_is_high():
    schedule = Schedule(updates=8, warmup_steps=0, slow_after=50, slow_score=3, slow_env_steps=9)
    states = [Progress(env_steps=e, score=s) for e, s in [(50, 4), (51, None), (51, 2.9), (51, 3), (99, 0)]]
    counts = [
        (schedule.get_env_step_count(progress), schedule.get_update_count(progress)) for progress in states
    ]
    assert counts == [(1, 8), (1, 8), (1, 8), (9, 1), (1, 8)]
    assert Schedule(updates=8, warmup_steps=0, slow_score=3).get_update_count(Progress(score=3)) == 1


@pytest.mark.parametrize(("max_steps", "warmup_steps"), [(None, 1000), (50_000, 1000), (2000, 200)])
def test_small_max_steps_shortens_warmup(max_steps, warmup_steps):
    schedule = Schedule(warmup_steps=1000, warmup_share=0.1, max_steps=max_steps)
    assert [
        schedule.get_update_count(Progress(steps=steps)) for steps in (warmup_steps - 1, warmup_steps)
    ] == [0, 1]
