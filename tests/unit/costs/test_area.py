"""A machine's area, and its gates against those that `make area` recorded from Yosys."""

import json
from pathlib import Path

import pytest

import twc
from twc.costs.area import area_figures, ram_bits
from twc.costs.logic import gates_of
from twc.costs.technologies import TECHNOLOGIES
from twc.dialects.target.description import TECHNOLOGY_NAMES

SYNTHESIZED = json.loads((Path(__file__).parents[2] / "rtl/synthesized.json").read_bytes())
MICRO = twc.Target.load("micro256").replace({"technology": "45nm"})
MORE = {"shared_memory.bytes": 1 << 20, "flash.bytes_per_cycle": 1}


@pytest.mark.parametrize(("group", "name"), [(group, name) for group, x in SYNTHESIZED.items() for name in x])
def test_gates_and_ram_are_near_those_of_the_synthesis(group, name):
    record = SYNTHESIZED[group][name]
    target = MICRO.replace(record["keys"])
    assert gates_of(target) == pytest.approx(record["gates"], rel=0.3)
    assert sum(gates_of(target).values()) == pytest.approx(sum(record["gates"].values()), rel=0.2)
    assert sum(ram_bits(target).values()) == pytest.approx(record["ram_bits"], rel=0.03)


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"queue_depth": 9}, "queues"),
        ({"scalar.registers": 33}, "scalar"),
        ({"scalar.slow_cycles": 4}, "scalar"),
        ({"fetch.cache_opcodes": 1024}, "fetch"),
        ({"vector.lanes": 32}, "vector ports"),
        ({"vector.registers": 33}, "vector"),
        ({"floats": True}, "scalar vector"),
        ({"matrix.rows": 32}, "matrix ports"),
        ({"matrix.columns": 32}, "matrix ports"),
        ({"matrix.weight_rows_per_cycle": 2}, "matrix ports"),
        ({"matrix.cycles_per_row.int16": 1}, "matrix ports"),
        ({"matrix.accumulator_bytes": 20_000}, "accumulator"),
        ({"scratchpad.bytes": 1 << 18}, "scratchpad scalar queues ports"),
        ({"dma.bytes_per_cycle": 16}, "dma ports dram"),
        ({"clock_mhz": 600}, "dram flash"),
        ({"flash.bytes_per_cycle": 2}, "flash"),
        ({"shared_memory.bytes": 1 << 21}, "shared_memory"),
        ({"shared_memory.bytes_per_cycle": 128}, "shared_memory"),
    ],
    ids=str,
)
def test_more_hardware_costs_area_where_it_is(changes, parts):
    before, after = twc.area(MICRO.replace(MORE)), twc.area(MICRO.replace(MORE | changes))
    assert {part for part in before if after[part] != before[part]} == set(parts.split())
    assert all(after[part] > before[part] for part in parts.split())


def test_an_arrays_area_follows_its_types_and_rates():
    rates = [{"int8": 2}, {"int8": 1}, {"int8": 1, "bfloat16": 1}, {"int8": 1, "float32": 4}, {"float32": 1}]
    targets = (MICRO.replace({"floats": True, "matrix.cycles_per_row": rate}) for rate in rates)
    areas = [twc.area(target)["matrix"] for target in targets]
    assert areas == sorted(set(areas))


def test_cores_share_only_the_shared_memory_and_the_interfaces():
    one, four = (twc.area(MICRO.replace(MORE | {"cores": cores})) for cores in (1, 4))
    common = {"shared_memory", "dram", "flash"}
    assert four == pytest.approx(
        {part: x * (1 if part in common else 4) for part, x in one.items()}, rel=0.01
    )


def test_the_targets_own_figures_override_the_technologys():
    own = {"gate_um2": 1, "sram_bit_um2": 2, "interface_mm2_per_gb_s": 0.5, "unit_mm2": {"vector": 7}}
    target = MICRO.replace({"area": own, "cores": 2})
    parts = twc.area(target)
    assert (parts["vector"], parts["dram"]) == (14, 2)
    assert parts["scratchpad"] == pytest.approx(2 * 131072 * 8 * 2 / 1e6)
    assert parts["dma"] == pytest.approx(2 * gates_of(target)["dma.control"] / 1e6)
    assert twc.area(target.replace({"vector": None}))["vector"] == 0


def test_an_interfaces_own_area_counts_though_bandwidth_is_free():
    own = {"interface_mm2_per_gb_s": 0, "unit_mm2": {"flash": 3, "dram": 2}}
    target = MICRO.replace(MORE | {"area": own})
    assert (twc.area(target)["flash"], twc.area(target)["dram"]) == (3, 2)
    assert twc.area(target.replace({"flash": None}))["flash"] == 0


def test_a_rows_fields_add_up_and_need_a_technology():
    total, *parts = area_figures(MICRO).values()
    assert total == pytest.approx(sum(parts))
    assert area_figures(twc.Target.load("micro256")) == dict.fromkeys(area_figures(MICRO))
    assert tuple(TECHNOLOGIES) == TECHNOLOGY_NAMES


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ("npu16", {}, 'npu16 has no area without a technology: set technology = "7nm"'),
        ("simd8", {}, "only a machine with a scratchpad has one"),
        ("simd8", {"technology": "7nm"}, "technology does not apply to simd8"),
        ("npu16", {"technology": "28nm"}, 'technology must be "45nm" or "7nm", not "28nm"'),
        ("npu16", {"area.gate_um2": 1}, r"\[area\] changes the figures of a technology"),
        (MICRO, {"area.gate_um2": 0}, "area.gate_um2 must be a number from"),
        (MICRO, {"area.unit_mm2.flash": 1}, r"has no \[flash\]"),
        (MICRO, {"matrix": None, "energy.read_pj.accumulator": 1}, r"has no \[matrix\]"),
        (MICRO, {"vector": None, "energy.opcode_pj.vector": 1}, r"has no \[vector\]"),
        (MICRO, {"energy.mac_pj.float32": 1}, "has floats = false"),
        (MICRO, {"area.unit_mm2.matrx": 1}, "did you mean area.unit_mm2.matrix"),
    ],
)
def test_refusals(base, changes, message):
    with pytest.raises(twc.TargetError, match=message):
        twc.area(twc.Target.load(base).replace(changes))
