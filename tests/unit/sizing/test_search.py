"""Searches: the strategy on a formula that stands in for the compiler, and then the whole command."""

import csv
import math

import pytest
from browser import check_layout, opened
from command_line import run, save_model

import twc
from twc.sizing.choice.goal import Goal, Requirement
from twc.sizing.choice.machines import Grid
from twc.sizing.choice.strategy import explore
from twc.sizing.choice.verdict import Verdict

pytestmark = pytest.mark.usefixtures("without_trials")

WIDE = {
    "matrix.rows": [4, 8, 16, 32, 64],
    "matrix.columns": [64, 4, 32, 8, 16],
    "vector.lanes": [4, 8, 16, 32, 64],
    "dma.bytes_per_cycle": [2, 4, 8, 16],
}


def by_formula(machines):
    for machine in machines:
        assert not machine.rows, "a machine was measured twice"
        row = machine.known | {"model": "m"}
        rows, columns, lanes, bus = (row[key] for key in WIDE)
        row["cycles"] = round(1e6 / (min(rows, 24) * columns) + 4e4 / lanes + 2e4 / bus)
        row["heat"] = bus * lanes
        if (rows, lanes) == (16, 16):
            row |= {"cycles": None, "heat": None, "error": "too small"}
        machine.rows.append(row)


def explored(require, trials=40, seed=0, minimize=None, vary=WIDE):
    grid, goal = Grid("npu16", vary), Goal.parse(require, minimize, None, "cycles")
    return goal, explore(grid, goal, trials, seed, by_formula)


@pytest.mark.parametrize(
    ("require", "minimize"),
    [
        (["multipliers<=300"], "cycles"),
        (["multipliers<=600", "heat<=128"], "cycles"),
        (["cycles<=9000"], "multipliers"),
    ],
)
def test_forty_trials_find_the_best_of_five_hundred(require, minimize):
    goal, tried = explored(require, minimize=minimize)
    grid = Grid("npu16", WIDE)
    by_formula(every := [grid[point] for point in grid.points()])
    assert len(tried) <= 40
    assert not goal.miss(tried[0])
    assert tried[0].mean(minimize) <= 1.05 * min(every, key=goal.rank).mean(minimize)


def test_a_machine_over_the_budget_costs_no_trial_and_enough_trials_try_the_rest():
    _, tried = explored("multipliers<=40", trials=100)
    assert len(tried) == (3 + 2 * 2) * 4  # 4x4 with up to 16 lanes, and 4x8 or 8x4 with up to 8


def test_the_seed_decides_and_more_trials_go_on_from_fewer():
    def names(**options):
        return {str(machine) for machine in explored("multipliers<=300", **options)[1]}

    assert names(trials=13) == names(trials=13) != names(trials=13, seed=1)
    assert names(trials=13) < names(trials=18)


def test_the_base_is_the_first_trial():
    assert [machine.target for machine in explored([], trials=1)[1]] == [twc.Target.load("npu16")]


def test_a_grid_too_large_to_list():
    vary = WIDE | {"matrix.rows": range(1, 1025), "matrix.columns": range(1, 1025), "dma.latency": range(999)}
    _, tried = explored("multipliers<=300", trials=12, vary=vary)
    assert len(tried) == 12
    assert all(machine.known["multipliers"] <= 300 for machine in tried)


def test_several_models_count_alike_and_each_must_qualify():
    grid = Grid("npu16", {"cores": [1, 2, 3]})
    machines = [grid[point] for point in grid.points()]
    for machine, figures in zip(machines, [(10, 1000), (5, 1200), (1, 2000)], strict=True):
        machine.rows = [machine.known | {"model": "m", "cycles": cycles} for cycles in figures]
    verdict = Verdict(Goal.parse("cycles<1500", None, None, "cycles"), machines, [], grid, is_search=True)
    assert verdict.ranked == [machines[1], machines[0], machines[2]]
    assert math.isclose(verdict.winner.mean("cycles"), math.sqrt(6000))


def test_without_a_budget_the_smallest_machine_near_the_fastest_is_recommended():
    grid = Grid("npu16", {"cores": [1, 2, 3]})
    machines = [grid[point] for point in grid.points()]
    for machine, cycles in zip(machines, [200, 104, 100], strict=True):
        machine.rows = [machine.known | {"model": "m", "cycles": cycles}]
    assert (
        Verdict(Goal.parse([], None, None, "cycles"), machines, [], grid, is_search=False).winner
        is machines[1]
    )


@pytest.mark.parametrize(
    ("text", "value", "holds"),
    [
        ("x <= .5", 0.5, True),
        ("x<1e3", 1000, False),
        ("x>=1_000", 1000, True),
        ("x>0", None, False),
        ("x==dma", "dma", True),
        ('x != "dma"', "dma", False),
        ("x==true", True, True),
    ],
)
def test_requirements(text, value, holds):
    assert Requirement.parse(text).holds({"x": value}) == holds


VARY = {"matrix.rows+matrix.columns": [4, 8, 16], "dma.bytes_per_cycle": [4, 16]}
FLAGS = ["--shape=batch=8", *(f"--vary={keys}={','.join(map(str, values))}" for keys, values in VARY.items())]


@pytest.fixture
def model(tmp_path, monkeypatch, no_users_code):
    monkeypatch.chdir(tmp_path)
    return save_model("m.onnx")


def test_a_search_shares_a_sweeps_rows_and_any_number_of_workers_agree(model, monkeypatch):
    options = {"shapes": {"batch": 8}, "require": "multipliers<=80", "trials": 3, "seed": 7}
    fresh = twc.search(model, VARY, **options, workers=3, cache=False)
    swept = twc.sweep(model, VARY, shapes={"batch": 8}, workers=1)
    monkeypatch.setattr("twc.sizing.sweeps.workers.measure", None)
    monkeypatch.setattr(
        "twc.dialects.target.description.host_table", lambda: {"cores": 77}
    )  # another computer
    assert twc.search(model, VARY, **options) == fresh
    assert [row for row in fresh if row.pop("unmet") or row not in swept] == []
    assert [row["cycles"] for row in fresh] == sorted(row["cycles"] for row in fresh)
    assert fresh.target.matrix.rows == fresh[0]["matrix.rows"]


@pytest.mark.long
def test_the_command_writes_the_winner_and_a_page(model, capsys, tmp_path):
    hostile = ['--set=name="<script>"', "--set=energy.static_mw=5"]
    files = ["-o", "best.toml", "--html=s.html", "--csv=s.csv"]
    ended = run(capsys, "search", model, *FLAGS, *hostile, "--require=multipliers<=80", *files)
    assert "Recommended: npu16 with matrix.rows+matrix.columns=8, dma.bytes_per_cycle=16." in ended.out
    with open("s.csv", newline="") as file:
        best, *others = csv.DictReader(file)
    assert len(others) == 3
    assert (
        f"best: {int(best['cycles']):,} " in run(capsys, "profile", model, FLAGS[0], "--target=best.toml").out
    )
    with opened(tmp_path / "s.html") as page:
        assert page.locator("h2").first.inner_text() in ended.out
        assert "8/16" in page.locator("#multipliers-0 .textpoint").all_text_contents()
        assert {"base", "recommended", "multipliers<=80"} <= set(
            page.locator(".legendtext").all_text_contents()
        )
        assert page.locator(".many .scatterlayer .js-line").count() == 2
        machines = page.locator("table").last
        for order in (sorted, lambda cycles: sorted(cycles, reverse=True)):
            machines.get_by_role("button", name="cycles").click()
            shown = [int(x.replace(",", "")) for x in machines.locator("td:nth-child(4)").all_inner_texts()]
            assert len(shown) == 5 and shown == order(shown)
        check_layout(page)


def test_a_budget_of_area_and_power_needs_no_technology_named(model):
    options = {"shapes": {"batch": 8}, "vary": {"vector.lanes": [4, 16, 128]}}
    budget = sum(twc.area(twc.Target.load("npu16").replace({"technology": "7nm"})).values()) + 1e-9
    rows = twc.search(model, **options, require=[f"area_mm2<={budget}", "power_mw<1e4"])
    assert sorted(row["vector.lanes"] for row in rows) == [4, 16]
    assert rows.target.technology == "7nm" and "taken to be in 7nm" in rows.verdict


def test_the_failed_requirement_and_the_nearest_machine_are_named(model, capsys, tmp_path):
    ended = run(capsys, "search", model, *FLAGS, "--require=multipliers<=10", "-o", "best.toml")
    assert ended.status == 1
    assert "meets multipliers<=10. The nearest is npu16 with matrix.rows+matrix.columns=4" in ended.err
    assert "multipliers = 32" in ended.err
    assert not (tmp_path / "best.toml").exists()
    with pytest.raises(twc.UnmetError, match="meets cycles<9 together with the other") as caught:
        twc.search(model, VARY, shapes={"batch": 8}, require=["multipliers<=32", "cycles<9"], html="s.html")
    assert [(row["dma.bytes_per_cycle"], row["unmet"]) for row in caught.value.rows] == [
        (16, "cycles<9"),
        (4, "cycles<9"),
    ]
    assert "The nearest is" in (tmp_path / "s.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": ["cycles=5"]}, "is no requirement"),
        ({"require": ["cycles<=5k"]}, "needs a plain number"),
        ({"require": ["cycles<=nan"]}, "needs a plain number"),
        ({"require": ["multipliers==many"]}, "needs a plain number"),
        ({"require": [5]}, "must be of type str"),
        ({"require": ["cylces<=5"]}, "no field 'cylces': did you mean 'cycles'"),
        ({"minimize": "limiting_unit"}, "limiting_unit is no number"),
        ({"minimize": "cycles", "maximize": "utilization"}, "not both"),
        ({"require": ["area_mm2<1"], "target": "simd8"}, "simd8 has no area_mm2: it takes a scratchpad"),
        ({"trials": 0}, "trials must be"),
        ({"vary": {"matrix.row": [8]}}, "unknown key matrix.row"),
        ({"vary": {"cores": range(10**30)}}, "more than 100,000 values"),
        ({"vary": {"cores": [0]}}, "no machine can run every model.*cores must be"),
        ({"vary": {"scratchpad.bytes": ["32K", 65536]}}, 'bytes must be a whole number .* not "32K"'),
        ({"vary": {"matrix.rows": [8], "matrix": [None]}}, "matrix.rows is varied twice"),
        ({"output": "best.onnx"}, "end its name in .toml"),
        ({"target": []}, "at least one target"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(twc.Error, match=message):
        twc.search(**{"models": model, "vary": {"cores": [1]}, "shapes": {"batch": 8}} | options)


def searched(vary, require, runs):
    """The verdict of a search in which only some machines can run the model."""

    def measure(machines):
        for machine in machines:
            result = {"cycles": 100} if runs(machine.target) else {"cycles": None, "error": "too small"}
            machine.rows.append(machine.known | {"model": "m"} | result)

    grid, goal = Grid("npu16", vary), Goal.parse(require, None, None, "cycles")
    return Verdict(goal, explore(grid, goal, 40, 0, measure), [], grid, is_search=True)


@pytest.mark.parametrize(("budget", "ending"), [(1, "."), (66_000, " and can run every model.")])
def test_the_nearest_machine_is_one_that_runs_the_model(budget, ending):
    vary, require = {"scratchpad.bytes": [256, 512, 1024, 2048]}, f"on_chip_bytes<={budget}"
    verdict = searched(vary, require, lambda target: target.scratchpad.bytes >= 1024)
    assert str(verdict).splitlines() == [
        f"No machine that was tried meets {require}{ending}",
        "The nearest is npu16 with scratchpad.bytes=1024, which has on_chip_bytes = 66,560.",
    ]
    assert len(verdict.machines) == 3


def test_a_search_says_that_it_left_out_impossible_machines():
    verdict = searched({"vector.lanes": [8, 12]}, [], bool)
    assert "left out, such as npu16 with vector.lanes=12: vector.lanes must be a power" in str(verdict)


def equally_fast(grid, require=()):
    machines = [grid[point] for point in grid.points()]
    for machine in machines:
        machine.rows = [machine.known | {"model": "m", "cycles": 100}]
    goal = Goal.parse(require, None, None, "cycles")
    return Verdict(goal, machines, grid.base_machines(machines), grid, is_search=False)


@pytest.mark.parametrize("require", [[], ["cycles<=100"]])
def test_a_machine_without_a_technology_is_not_taken_for_the_smallest(require):
    small = twc.Target.load("npu16").replace({"technology": "7nm", "scratchpad.bytes": 16384})
    assert equally_fast(Grid({"large": "npu16", "small": small}, {}), require).winner.base == "small"


def test_the_verdict_says_what_the_base_fails():
    verdict = equally_fast(Grid("npu16", {"matrix.rows": [8, 16]}), "multipliers<200")
    assert "Against npu16, which fails multipliers<200, it has 1.00x the cycles" in str(verdict)


def test_a_cpus_matrix_unit_counts_among_its_multipliers():
    grid = Grid("simd8", {"cpu_matrix.rows+cpu_matrix.columns": [16]})
    assert grid[0, 0].known["multipliers"] == grid.bases["simd8"].cores * (8 + 16 * 16)


def test_a_near_miss_is_not_rounded_to_the_limit():
    verdict = equally_fast(Grid("npu16", {"dma.bytes_per_cycle": [4.0001]}), "dram_gb_per_second<=4")
    assert "which has dram_gb_per_second = 4.0001" in str(verdict)


def test_the_verdict_names_the_model_that_no_machine_runs():
    grid = Grid("npu16", {})
    machine = grid[0,]
    machine.rows = [machine.known | {"model": "a"}, machine.known | {"model": "b", "error": "too small"}]
    verdict = Verdict(Goal.parse([], None, None, "cycles"), [machine], [], grid, is_search=False)
    assert verdict.reasons == ["For b on npu16: too small."]
