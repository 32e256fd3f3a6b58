"""The pass manager, with passes that only append a number to what the program returns."""

import re
from dataclasses import replace

import pytest

from autopar.analysis.ir.algebra import integer
from autopar.analysis.ir.traversal import rewrite
from autopar.analysis.ir.verify import InvalidProgram
from autopar.analysis.passes.manager import Pass, PassContext, PassManager
from tests.support.hand_built import finish, program, variable


def appending(code, expr):
    return replace(code, body=(finish(*code.body[0].scalars, expr),))


def one(code, context):
    return appending(code, integer(1))


def two(code, context):
    return appending(code, integer(2))


def up_to_three(code, context):
    return one(code, context) if len(code.body[0].scalars) < 3 else code


def rebuild(code, context):
    return replace(code, body=rewrite(code.body, lambda s: (replace(s),)))


def faulty(code, context):
    return appending(code, variable("unbound"))


@pytest.fixture
def run(monkeypatch):
    def run_passes(*passes, cleanup=None, asking=""):
        monkeypatch.setenv("AUTOPAR_PASSES", asking)
        result = PassManager(PassContext(program((), finish())), cleanup).run(passes)
        return [getattr(scalar, "value", None) for scalar in result.body[0].scalars]

    return run_passes


def test_passes_run_in_order_and_silently(run, capsys):
    assert run(one, two, one) == [1, 2, 1]
    assert capsys.readouterr() == ("", "")


def test_the_cleanup_follows_only_a_change(run):
    assert run(rebuild, one, rebuild, cleanup=two) == [1, 2]
    assert run(Pass(one, is_planning=True), cleanup=two) == [1]


@pytest.mark.parametrize(("repeats", "runs"), [(2, 2), (9, 3)])
def test_a_pass_repeats_until_it_changes_nothing(run, repeats, runs):
    assert run(Pass(up_to_three, repeats=repeats)) == [1] * runs


def test_follow_up_passes_run_only_after_a_change(run):
    assert run(Pass(rebuild, if_changed=(two,)), Pass(one, if_changed=(two,))) == [1, 2]


def test_analyses_are_kept_until_the_program_changes(run):
    seen = []

    def look(code, context):
        assert context.dependences.program is code
        seen.append(context.dependences)
        return code

    run(look, rebuild, look, one, look)
    assert seen[0] is seen[1] and seen[1] is not seen[2]


def test_each_pass_is_timed_on_request(run, capsys):
    run(rebuild, one, asking="time")
    assert re.fullmatch(r"rebuild +[\d.]+ ms\none +[\d.]+ ms  changed\n", capsys.readouterr().err)


@pytest.mark.parametrize(("asking", "names"), [("dump", ["one", "two"]), ("dump=two", ["two"])])
def test_changes_are_dumped_on_request(run, capsys, asking, names):
    run(one, rebuild, two, asking=asking)
    dumped = capsys.readouterr().err
    assert re.findall(r"^# after (\w+)", dumped, re.MULTILINE) == names
    assert "finish 0(1, 2)" in dumped


def test_verification_names_the_pass_at_fault(run):
    assert run(one, faulty, two) == [1, None, 2]
    with pytest.raises(InvalidProgram, match="after faulty: unbound is used out of scope"):
        run(one, faulty, two, asking="verify")


def test_a_misspelt_request_is_refused(run):
    with pytest.raises(ValueError, match="not verfy"):
        run(one, asking="time,verfy")
