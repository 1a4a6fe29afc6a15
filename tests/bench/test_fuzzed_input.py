import random

from primitive_fuzzing import check_command, check_tag, some_command, some_tag


def test_mutated_tags():
    pick = random.Random(0).randrange
    assert 300 < sum(check_tag(some_tag(pick), pick) for _ in range(2000)) < 1700


def test_mutated_arguments():
    pick = random.Random(0).randrange
    assert 100 < sum(check_command(some_command(pick), run=number % 50 == 0) for number in range(1000)) < 900
