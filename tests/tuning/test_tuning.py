"""`tune` and its store, with real kernels and real child processes, but made-up times."""

import asyncio
import itertools
import json
import os
import signal
import threading
import time
import warnings

import numpy as np
import pytest

from autopar import ScheduleWarning, autopar, explain, export_schedules, load_schedules, tune
from autopar.api.decorator import program_of
from autopar.cli import main
from autopar.racing import array_copies
from autopar.tuning import comparison, search, session
from autopar.tuning.bench import KernelBench
from autopar.tuning.measures import DEFAULT, genome_of
from autopar.tuning.mutation import Mutator
from autopar.tuning.worker import Worker
from autopar.tuning_db import lookup, store
from tests.support import ROOT

_distinct = itertools.count(2000)
SIZE = 3000


@pytest.fixture(autouse=True)
def rigged(monkeypatch, tmp_path):
    """A schedule takes half the time if it sets `grain`. The search ends when it has tried that."""

    def sample(bench, compiled):
        (genome,) = (genome for genome, kept in bench._kernels.items() if kept is compiled)
        return 1e-3 if any(gene == "grain" for (_, gene), _ in genome) else 2e-3

    class Scripted(Mutator):
        def child(self, ranked, *, may_compile):
            default = next(measure for measure in ranked if measure.genome == DEFAULT)
            genes = {locus: wanted[locus[1]] for locus in default.offers if locus[1] in wanted}
            return "mutation", genome_of(genes), DEFAULT

    wanted = {"grain": 4000}
    monkeypatch.setattr(KernelBench, "_sample", sample)
    monkeypatch.setattr(session, "Mutator", Scripted)
    monkeypatch.setattr(search.Search, "_timeout", 200)
    monkeypatch.setattr(store, "directory", lambda: tmp_path / "schedules")
    monkeypatch.setattr(store, "loaded", {})
    monkeypatch.setattr(store, "_warned", set())
    return wanted


def afresh(function, **options):
    """With sites of its own, as in a new process."""
    return autopar(function, threads=2, concurrency=next(_distinct), **{"strict": True} | options)


def tuned(function, *arguments):
    return tune(function, arguments, budget=280, quiet=True)


def genes_in_use(decorated):
    specialisations = (
        v for site in program_of(decorated).sites for v in site.specialisations if v.kernel
    )
    return [sorted(gene for _, gene in v.job.schedule.genes) for v in specialisations]


def scale(x):
    for i in range(len(x)):
        x[i] = 2 * x[i] + 1


def assert_scales(decorated, size=SIZE):
    x = np.ones(size)
    decorated(x)
    assert (x == 3).all()


def edit(change):
    (path,) = store.files()
    document = json.loads(path.read_text())
    change(document["entries"][0])
    path.write_text(json.dumps(document))


def load_module(tmp_path, text):
    path, namespace = tmp_path / f"{next(_distinct)}" / "model.py", {"__name__": "model"}
    path.parent.mkdir()
    path.write_text(text)
    exec(compile(text, str(path), "exec"), namespace)
    return namespace


def test_later_calls_of_that_size_use_the_winner():
    decorated, x = afresh(scale), np.ones(SIZE)
    result = tuned(decorated, x)
    assert (x == 1).all()
    assert result.speedup == pytest.approx(2)
    assert [trial.origin for trial in result.trials] == ["default", "serial", "mutation"]
    assert "2.00x" in str(result) and "`for i in range(len(x)):`: grain=4000" in str(result)
    for function in (decorated, afresh(scale)):
        for size in (SIZE, 100 * SIZE, SIZE + 500, 20, SIZE):
            assert_scales(function, size)
        assert genes_in_use(function) == [["grain"], []]


def test_a_schedule_serves_the_other_arithmetic_but_not_another_number_of_threads():
    tuned(afresh(scale), np.ones(SIZE))
    loose, wider = afresh(scale, exact=False), autopar(scale, threads=5, strict=True)
    for other, wanted in ((loose, ["grain"]), (wider, [])):
        assert_scales(other)
        assert genes_in_use(other) == [wanted]


def test_with_no_clear_gain_nothing_is_kept(monkeypatch):
    tuned(afresh(scale), np.ones(SIZE))
    monkeypatch.setattr(KernelBench, "_sample", lambda *_: 1e-3)
    result = tuned(afresh(scale), np.ones(SIZE))
    assert result.trials[1].origin == "similar"
    assert (result.speedup, result.changes, store.files()) == (1.0, (), [])


def test_a_similar_kernel_is_seeded_with_the_winner():
    def shift(y):
        for k in range(len(y)):
            y[k] = y[k] - 4

    tuned(afresh(scale), np.ones(SIZE))
    similar = tuned(afresh(shift), np.ones(SIZE)).trials[1]
    assert (similar.origin, similar.speedup) == ("similar", 2)


def test_effects_happen_once(tmp_path, capfd):
    def noisy(x):
        with open(tmp_path / "log", "a") as log:
            log.write("called")
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if i == 5:
                print("five")
        return total

    result = tuned(afresh(noisy, strict=False), np.ones(SIZE))
    assert result.trials[0].outcome == "timed"
    assert ((tmp_path / "log").read_text(), capfd.readouterr().out) == ("called", "five\n")


def test_a_method_with_a_lock_a_generator_and_a_mapped_file_is_left_as_it_was(tmp_path):
    class Model:
        def __init__(self):
            self.lock, self.rng = threading.Lock(), np.random.default_rng(0)
            self.x = np.memmap(tmp_path / "x", float, "w+", shape=SIZE)

        async def step(self):
            x, rng = np.asarray(self.x), self.rng
            for i in range(len(x)):
                x[i] += rng.random()

    Model.step = afresh(Model.step)
    model = Model()
    assert {trial.outcome for trial in tuned(model.step).trials} <= {"timed", "no change"}
    assert not model.x.any()
    asyncio.run(model.step())
    assert np.array_equal(model.x, np.random.default_rng(0).random(SIZE))


def test_a_later_report_shows_the_schedule_and_the_search():
    tuned(afresh(scale), np.ones(SIZE))
    decorated = afresh(scale)
    assert_scales(decorated)
    report = explain(decorated)
    [region], [course] = report.to_dict()["regions"], report.to_dict()["searches"]

    assert (region["tuned"], region["loops"][0]["schedule"]) == (True, {"grain": 4000})
    assert max(gain or 0 for _, gain in course["trials"]) == pytest.approx(course["speedup"])
    assert "tuned schedule" in str(report)
    assert "The winner is 2.00x as fast" in report.to_html()


def test_a_region_that_returns_lists_can_be_tuned():
    def split(x):
        high, unused = [], []
        for value in x:
            if value > 0.5:
                high.append(value)
        return high, unused

    result = tuned(afresh(split), np.linspace(0, 1, SIZE))

    assert "wrong" not in {trial.outcome for trial in result.trials}
    assert result.speedup == pytest.approx(2)


def test_a_racing_request_is_repaired_and_reported(rigged):
    def chain(a, source):
        for i in range(len(source)):
            a[i] = a[source[i]] + 1.0

    rigged.clear()
    rigged["unproved"] = True
    source = np.arange(SIZE) // 2
    result = tuned(afresh(chain), np.zeros(SIZE), source)
    (repair,) = result.repairs
    assert (repair.array, repair.lines) == ("a", (repair.line + 1,) * 2)
    assert str(repair) in str(result)
    assert "wrong" not in {trial.outcome for trial in result.trials}


@pytest.mark.parametrize("outcome", ["crashed", "wrong", "failed"])
def test_a_bad_trial_costs_only_itself(monkeypatch, outcome):
    values = KernelBench._values

    def sabotaged(bench, compiled):
        found = values(bench, compiled)
        genome = next((g for g, kept in bench._kernels.items() if kept is compiled), ())
        if any(gene == "threads" for (_, gene), _ in genome):
            if outcome == "crashed":
                os.kill(os.getpid(), signal.SIGKILL)
            found[-1 if outcome == "wrong" else 99][7] += 1e-3
        return found

    monkeypatch.setattr(KernelBench, "_values", sabotaged)
    result = tuned(afresh(scale), np.ones(SIZE))
    assert [trial.outcome for trial in result.trials] == ["timed", outcome, "timed"]
    assert result.speedup == pytest.approx(2)


def test_a_hang_ends_at_the_limit_and_the_next_trial_runs():
    class Bench:
        def trial(self, genome, beside):
            time.sleep(1000 * len(genome))
            return os.getpid()

    worker = Worker(Bench)
    first = worker.trial(DEFAULT, DEFAULT, 200)
    assert worker.trial(genome_of({(0, "tile"): 1}), DEFAULT, 0.05).outcome == "timed out"
    assert worker.trial(DEFAULT, DEFAULT, 200) not in (first, os.getpid())
    worker.close()


def test_gpu_genes_are_tried_in_a_fresh_process(card, rigged, monkeypatch, tmp_path):
    made_up = "lambda bench, compiled: 1e-3 if compiled.kernel._launches[0].block else 2e-3"
    (tmp_path / "sitecustomize.py").write_text(
        "import tests.support.stand_in.preload\n"
        "from autopar.tuning.bench import KernelBench\n"
        f"KernelBench._sample = {made_up}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    rigged.clear()
    rigged["block"] = 64
    decorated = afresh(scale, target="cuda", parallel="always")
    result = tuned(decorated, np.ones(2 * SIZE)[::-2])
    assert result.speedup == pytest.approx(2), result.trials
    assert_scales(decorated)
    assert genes_in_use(decorated) == [["block"]]
    assert store.entries()[0].hardware.gpu.startswith("sm_")


def test_a_loop_may_be_kept_off_the_gpu(card, tmp_path):
    decorated = afresh(scale, target="cuda", parallel="always")
    here = lookup.hardware(2, has_gpu=True)
    document = json.loads(VERSION_1)
    document["entries"][0] |= {"hardware": vars(here), "options": {"parallel": "always"}}
    document["entries"][0]["loops"][0]["genes"] = {"device": False}
    (tmp_path / "tuned.json").write_text(json.dumps(document))
    load_schedules(tmp_path / "tuned.json")
    assert_scales(decorated)
    assert (genes_in_use(decorated), card.counts["launches"]) == ([["device"]], 0)


def test_ctrl_c_keeps_what_was_found(monkeypatch):
    tried = session._RegionListener.tried

    def interrupting(region, generation, *rest):
        tried(region, generation, *rest)
        if generation:
            raise KeyboardInterrupt

    monkeypatch.setattr(session._RegionListener, "tried", interrupting)
    monkeypatch.setattr(session, "_SECONDS_AFTER_CTRL_C", 200)
    with pytest.raises(KeyboardInterrupt):
        tuned(afresh(scale), np.ones(SIZE))
    assert [entry.speedup for entry in store.entries()] == [2]


def genes(entry):
    return entry["loops"][0]["genes"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda e: genes(e).update(grain=-1), "'grain' must be an integer"),
        (lambda e: genes(e).update(colour=1), "no gene 'colour'"),
        (lambda e: genes(e).update(scatter=[]), "'scatter' must be one of"),
        (lambda e: genes(e).update(depth=4), "depth=4 is not legal"),
        (lambda e: genes(e).update(swap=True), "swap=True is not legal"),
        (lambda e: e["loops"][0].update(position="For 7"), "no 'For 7'"),
        (lambda e: e.pop("hardware"), "'hardware' must be an object"),
        (lambda e: e.update(source="0"), "has changed since it was tuned"),
        ('{"format": "autopar sche', "not JSON"),
        ('{"format": "autopar schedules", "version": 2}', "version 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "edit",
)
def test_a_bad_entry_is_ignored_with_one_warning(change, complaint):
    tuned(afresh(scale), np.ones(SIZE))
    if isinstance(change, str):
        store.files()[0].write_text(change)
    else:
        edit(change)
    with pytest.warns(ScheduleWarning, match=complaint) as warned:
        for decorated in (afresh(scale), afresh(scale)):
            assert_scales(decorated)
            assert genes_in_use(decorated) == [[]]
    assert len(warned) == 1


MODEL = """
def inner(x):
    for i in range(len(x)):
        x[i] = 2 * x[i] + 1

def outer(x):
    inner(x)
"""


def test_an_export_survives_reformatting_but_not_a_change_to_a_helper(tmp_path):
    tuned(afresh(load_module(tmp_path, MODEL)["outer"]), np.ones(SIZE))
    assert export_schedules(tmp_path / "tuned.json") == 1
    assert str(tmp_path) not in (tmp_path / "tuned.json").read_text()
    assert main(["cache", "clear", "--schedules"]) == 0
    reformatted = MODEL.replace(
        "(x):\n    inner(x)", '(x: list):\n    "Doc."\n\n    inner( x )  # c'
    )
    decorated = afresh(load_module(tmp_path, f"\n\n{reformatted}")["outer"])
    assert_scales(decorated)
    assert genes_in_use(decorated) == [[]]
    assert load_schedules(tmp_path / "tuned.json") == 1
    assert_scales(decorated)
    assert genes_in_use(decorated) == [["grain"]]
    with pytest.warns(ScheduleWarning, match="inner has changed"):
        assert_scales(afresh(load_module(tmp_path, MODEL.replace("2 * x[i] + 1", "3.0"))["outer"]))


VERSION_1 = """{"format": "autopar schedules", "version": 1, "added later": 0, "entries": [{
    "function": "scale", "file": "test_tuning.py", "region": "For 1",
    "source": "a65b4204177e758b2a06ad3b",
    "size_class": 12, "hardware": {"cpu": "other", "threads": 64},
    "loops": [{"position": "For 1", "genes": {"vectors": 2, "threads": 1}}]}]}"""


def test_version_1_from_other_hardware_applies_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("autopar.tuning.api.default_threads", lambda: 2)
    (tmp_path / "old.json").write_text(VERSION_1)
    for any_hardware, wanted in ((False, []), (True, ["threads", "vectors"])):
        load_schedules(tmp_path / "old.json", any_hardware=any_hardware)
        decorated = afresh(scale)
        with warnings.catch_warnings(action="error"):
            assert_scales(decorated)
        assert genes_in_use(decorated) == [wanted]


@pytest.mark.parametrize("decorator", ["@autopar", "@autopar(exact=False)"])
def test_the_schedules_of_the_first_release_apply(sandbox, decorator):
    released = ROOT / "tests" / "released"
    model = (released / "model.py").read_text("utf-8")
    sandbox.write("model.py", model.replace("@autopar", decorator))

    loading = ("cache", "load", "--any-hardware", str(released / "schedules.json"))
    assert sandbox.autopar(*loading) == (0, "Loaded 1 tuned schedule.\n", "")
    status, printed, warned = sandbox.python("model.py")
    assert (status, warned) == (0, "")
    assert "schedule: unroll=4, grain=2048000, depth=64" in printed


def test_the_cache_command(tmp_path, capsys):
    tuned(afresh(scale), np.ones(SIZE))
    exported, precious = str(tmp_path / "tuned.json"), tmp_path / "script.py"
    precious.write_text("print(1)")
    for words, status, said in [
        ([], 0, "For 1, `for i in range(len(x)):`: grain=4000"),
        (["export", exported], 0, "Wrote 1 tuned schedule"),
        (["export", str(precious)], 2, "is not a file of schedules"),
        (["export", str(tmp_path / "none" / "x.json")], 2, "No such file"),
        (["clear", "--schedules"], 0, "Removed 1 tuned schedule."),
        (["list"], 0, "0 tuned schedules"),
        (["load", str(precious)], 2, "it is not JSON"),
        (["load", exported], 0, "Loaded 1 tuned schedule."),
        (["list"], 0, "scale in test_tuning.py: 2.00x at size class 12"),
    ]:
        assert main(["cache", *words]) == status
        assert said in "".join(capsys.readouterr())
    assert precious.read_text() == "print(1)"


def test_the_tune_command_runs_the_script_once(sandbox):
    sandbox.write(
        "job.py",
        """
        import sys
        import numpy as np

        def total(x):
            result = 0.0
            for value in x:
                result += value
            return result

        print(total(np.ones(int(sys.argv[1]))))
        sys.exit(3)
        """,
    )
    words = "--budget", "0.001", "job.py", "3000000"
    status, printed, errors = sandbox.autopar("tune", "--run", *words)
    assert (status, errors, printed.count("3000000.0")) == (3, "", 1)
    assert "total, line 6 was not tuned: the budget ran out first" in printed


def test_a_store_that_cannot_be_written_still_serves_this_process(tmp_path):
    (tmp_path / "schedules").touch()
    decorated = afresh(scale)
    assert "cannot be stored" in str(tuned(decorated, np.ones(SIZE)))
    assert_scales(decorated)
    assert genes_in_use(decorated) == [["grain"]]


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "complaint"),
    [
        ((scale, ()), {}, TypeError, "not decorated"),
        ((autopar(scale), np.ones(3)), {}, TypeError, "args must be a tuple"),
        ((autopar(scale), (), 10), {}, TypeError, "budget is given by keyword"),
        ((autopar(scale), ()), {"budget": 0}, ValueError, "budget must be a positive"),
        ((autopar(scale), ()), {"budget": "1"}, TypeError, "budget must be a number"),
        ((autopar(scale), ()), {"seed": 0.5}, TypeError, "seed must be an integer"),
        ((autopar(scale), ()), {}, TypeError, "missing 1 required"),
    ],
)
def test_bad_arguments(arguments, keywords, error, complaint):
    with pytest.raises(error, match=complaint):
        tune(*arguments, **keywords)


def test_a_function_with_nothing_compiled_says_so(capsys):
    result = tune(autopar(lambda: None))
    assert (result.speedup, result.trials) == (1.0, ())
    assert "nothing to tune" in capsys.readouterr().err


def test_copies_keep_strides_and_overlaps():
    base = np.arange(40.0).reshape(5, 8)
    originals = [base[::-1, ::2], base[1:], 7, np.broadcast_to(base[0, 0], (3,))]
    copies = array_copies.ArrayCopies(originals, only=[0])
    first, second, number, apart = copies.things
    assert (first.strides, number) == (originals[0].strides, 7) and apart is originals[3]
    first[0, 0] = -1
    assert (second[-1, 0], base[-1, 0]) == (-1, 32)
    copies.restore()
    assert np.array_equal(first, originals[0])


def test_a_sum_that_cancels_may_be_regrouped():
    mass = comparison.mass_of([np.full(10_000, 0.5), 3, np.array([np.inf])])
    noise, other_noise, error = ([np.array([value])] for value in (3e-13, -1e-13, 1e-4))
    assert comparison.agree(noise, other_noise, is_exact=False, mass=mass)
    assert not comparison.agree(noise, other_noise, is_exact=True, mass=mass)
    assert not comparison.agree(noise, error, is_exact=False, mass=mass)


def test_a_generator_that_never_ends_is_closed():
    def frames():
        yield from itertools.count()

    async def messages():
        for number in itertools.count():
            yield number

    for function in (frames, messages):
        assert not tune(autopar(function), budget=0.05, quiet=True).trials


def test_elements_that_are_never_written_do_not_spoil_a_trial(monkeypatch):
    def inner(x):
        out = np.empty(len(x))
        for i in range(100, len(x) - 100):
            out[i] = x[i - 1] + x[i + 1]
        return out

    values, litter = KernelBench._values, itertools.count(1.0)

    def after_littering(bench, compiled):
        _ = [np.full(SIZE, next(litter)) for _ in range(8)]
        del _
        return values(bench, compiled)

    monkeypatch.setattr(KernelBench, "_values", after_littering)
    result = tuned(afresh(inner), np.ones(SIZE))
    assert {trial.outcome for trial in result.trials} == {"timed"}
