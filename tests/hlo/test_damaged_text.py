import random

from hlo_mutation import SEEDS, check, mutated


def test_the_seeds_are_valid():
    assert SEEDS
    assert all(map(check, SEEDS))


def test_damaged_text_is_refused_or_gives_a_sound_graph():
    rng = random.Random(0)
    accepted = [check(mutated(rng.randrange)) for _ in range(1500)]
    assert 50 < sum(accepted) < 1450
