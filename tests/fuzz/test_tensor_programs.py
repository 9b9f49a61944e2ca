"""A seeded slice of the random tensor programs, and proof that it catches bugs. `make fuzz` runs many more."""

import faulthandler
import inspect
import multiprocessing
import os
import re
import signal

import pytest
from differential import check_seed, draw, failure
from programs import RULE_FILES

from twc.dialects.tensor import builder as tensor_lang
from twc.dialects.tile.lang import schedules
from twc.passes.opcode.frames import SpillArea
from twc.passes.schedule.cpu import tile_loops

SLICE = 120
COUNT = int(os.environ.get("TWC_FUZZ_COUNT", SLICE))


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program(seed, tmp_path, request):
    if seed % 16:
        request.getfixturevalue("without_trials")
    check_seed(seed, tmp_path)


def test_every_function_has_a_rule():
    mentioned = set(re.findall(r'[."](\w+)', "".join(map(inspect.getsource, RULE_FILES))))
    mentioned |= {"Dim", "bounded", "nonzero"}  # in ranges.py
    mentioned |= {"FORMATS", "Bits", "Field", "Format", "round_blocks", "unpack"}  # in test_packed.py
    assert set(tensor_lang.__all__) - mentioned == {"Placeholder", "State", "Tensor", "constant", "random"}


def skip_the_ragged_tile(monkeypatch):
    tiles = schedules.tiles
    monkeypatch.setattr(
        schedules, "tiles", lambda extent, size: tiles(max(extent - extent % size, min(extent, size)), size)
    )


def overwrite_what_is_still_needed(monkeypatch):
    def any_temporary(nest, position):
        stage = nest.stages[position]
        alike = (view for view in stage.inputs if view.on(None) == stage.output.on(None))
        return next(
            (view.base for view in alike if view.base in nest.temporaries and not stage.reduced), None
        )

    monkeypatch.setattr(tile_loops, "reusable_buffer", any_temporary)


def spill_to_one_slot(monkeypatch):
    place = SpillArea._place
    monkeypatch.setattr(SpillArea, "_place", lambda self, offset, size: place(self, 0, size))


@pytest.mark.long
@pytest.mark.parametrize("plant", [skip_the_ragged_tile, overwrite_what_is_still_needed, spill_to_one_slot])
def test_the_slice_catches_a_planted_bug(plant, without_trials):
    """In a process of its own, because wrong code may well crash, or never end."""
    processes = multiprocessing.get_context("fork")
    reached = processes.Value("i", -1, lock=False)

    def search():
        faulthandler.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        plant(pytest.MonkeyPatch())
        for seed in range(SLICE):
            reached.value = seed
            signal.alarm(30)
            if failure(*draw(seed)):
                os._exit(1)

    child = processes.Process(target=search, daemon=True)
    child.start()
    child.join()
    assert child.exitcode != 0
    assert reached.value >= 0
    assert failure(*draw(reached.value)) is None, "it fails without the bug too"
