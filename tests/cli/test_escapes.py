"""Users' text is shown, and never acts on the terminal."""

import json
import os
import pty
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202eb"
SPELT = r"a\u001b]0;title\u0007\u009b2J\u202eb"


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    command = [sys.executable, "-m", "decision", *map(str, arguments)]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end as an error
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.fixture
def explain(tmp_path, policy):
    loaded = policy("inputs: {note: {type: category}}\ndecisions: {d: {options: [approve]}}")
    with closing(Journal(tmp_path / "j.db")) as journal:
        [made] = Decider([loaded], journal).decide([Request("test", {"note": HOSTILE}, subject_id=HOSTILE)])
    return "explain", made.id, "--store", tmp_path / "j.db"


def test_tables_keep_their_style_and_spell_out_control_characters(explain):
    shown = on_a_terminal(*explain)
    assert SPELT in shown
    assert "\x1b[1m" in shown
    assert not any(each in shown for each in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_json_keeps_its_meaning_on_a_terminal_and_its_text_in_a_pipe(explain, cli):
    piped = cli(*explain, "--json")
    shown = on_a_terminal(*explain, "--json")
    assert json.dumps(HOSTILE, ensure_ascii=False) in piped
    assert json.loads(shown) == json.loads(piped)
    assert "\x9b" not in shown


def test_messages_and_errors_spell_out_control_characters(cli, tmp_path):
    assert SPELT in cli("verify", "--store", tmp_path / HOSTILE, status=1)
    assert SPELT in cli("migrate", "--store", tmp_path / HOSTILE)
    assert "\x9b" not in cli("migrate", HOSTILE, status=2)
