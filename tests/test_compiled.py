"""The disk cache of kernels, on a copy of the bridge in a package of its own."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numba
import pytest

from retroq import compiled, intrinsics

KERNEL = """
from retroq.compiled import kernel
from retroq.callee import constant

@kernel
def answer(x):
    return constant() + x
"""
CALLEE = "from retroq.compiled import inlined\n\n@inlined\ndef constant():\n    return {}\n"


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "retroq").mkdir()
    for module in (compiled, intrinsics):
        shutil.copy(module.__file__, folder)
    (folder / "__init__.py").touch()
    (folder / "entry.py").write_text(KERNEL)
    (folder / "callee.py").write_text(CALLEE.format(1))
    return folder


def start(package, argument="0", **variables):
    code = f"from retroq.entry import answer; print(answer({argument}))"
    variables = {
        **os.environ,
        "PYTHONPATH": str(package.parent),
        "NUMBA_CACHE_DIR": "",
        **variables,
    }
    command = [sys.executable, "-B", "-c", code]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


def output(process):
    return process.communicate()[0].splitlines()


def test_the_cache_is_used_until_a_callee_in_another_file_changes(package):
    assert output(start(package)) == ["1"]
    assert "data loaded" in " ".join(output(start(package, NUMBA_DEBUG_CACHE="1")))
    (package / "callee.py").write_text(CALLEE.format(2))
    assert output(start(package)) == ["2"]


def test_first_runs_that_start_at_once_leave_a_sound_cache(package):
    for _ in range(2):
        processes = [start(package, argument) for argument in ("1", "0.5", "1")]
        assert [output(process) for process in processes] == [["2"], ["1.5"], ["2"]]


def test_kernels_run_where_no_cache_can_be_written(package):
    (blocked := package / "__pycache__").touch()  # A file, so that not even root can write in it.
    assert output(start(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == ["1"]


def test_a_relative_import_is_followed(package):
    (package / "entry.py").write_text(KERNEL.replace("retroq.callee", ".callee"))
    assert output(start(package)) == ["1"]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert output(start(package, NUMBA_DISABLE_JIT="1")) == ["2"]


def test_damaged_machine_code_is_compiled_again(package):
    assert output(start(package)) == ["1"]
    (file,) = package.rglob("*.nbc")
    code = file.read_bytes()
    file.write_bytes(code[:300] + bytes(len(code) - 600) + code[-300:])
    lines = output(start(package, NUMBA_DEBUG_CACHE="1"))
    assert lines[-1] == "1" and "data loaded" not in " ".join(lines)


def test_each_processor_has_its_own_cache_file(package):
    other = {"NUMBA_CPU_NAME": "generic"}
    assert list(map(output, [start(package), start(package, **other)])) == [["1"], ["1"]]
    assert len(list(package.rglob("*.nbi"))) == 2


def test_a_parts_method_claims_no_name_elsewhere():
    @compiled.part
    class Aged(NamedTuple):
        def age(self):
            return 3

    @compiled.part
    class Older(NamedTuple):
        years: int

        def age(self, more):
            return self.years + more

    class Person(NamedTuple):
        age: int

    assert compiled.kernel(lambda a, b: a.age() + b.age(1))(Aged(), Older(10)) == 14
    assert numba.njit(lambda person: person.age)(Person(40)) == 40
