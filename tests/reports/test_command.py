import ast
import shutil
import subprocess

import pytest
from reports.made_up import HOSTILE

from stethos.reports.command import repeat_command

SOURCES = {"model": "gpt2", "data": "my reviews.csv"}


def test_settings_become_options():
    settings = {"group": None, "start_token": False, "curve": True, "test": ["a", "b"], "seed": 0}
    assert repeat_command("probe", SOURCES, settings | {"layers": [], "positive": "-1"}) == (
        "stethos probe gpt2 'my reviews.csv' --no-start-token --curve --test a --test b --seed 0 "
        "--positive=-1"
    )


def test_a_file_name_is_not_taken_for_an_option():
    command = repeat_command("probe", SOURCES | {"data": "-a.csv"}, {"seed": 0})
    assert command == "stethos probe --seed 0 -- gpt2 -a.csv"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("label", ["it's $HOME `x` *", "감정\tb\\n'\n", "", HOSTILE])
def test_a_shell_reads_back_the_same_words(label):
    command = repeat_command("probe", SOURCES, {"label": label})
    assert command.isprintable()
    script = "stethos() { printf '%s\\0' \"$@\"; }; " + command
    words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
    assert words == ["probe", "gpt2", "my reviews.csv", "--label", label]


def test_an_object_in_memory_gives_a_python_call():
    command = repeat_command("probe", SOURCES | {"data": "<a list>"}, {"label": "y", "text": None})
    assert ast.unparse(ast.parse(command)) == "stethos.probe('gpt2', data, label='y')"
    assert "<a list>" in command
