import pytest


@pytest.fixture(autouse=True)
def first_schedules(without_trials):
    """The importers' tests are about values, and timing other schedules would double their time."""
