"""Whole commands that are killed, share their work, or meet a full disk."""

import json
import signal
import subprocess
import sys

import pytest
from jobs import differences, saved

import stethos

resource = pytest.importorskip("resource", reason="needs fork")
from processes import Command, in_small_pieces  # noqa: E402

# One that captures, one that sweeps edits, and one that generates.
STUDIES = ["monitor score", "patch", "interrogate"]


@pytest.fixture(scope="module")
def alone(jobs, tmp_path_factory):
    """Each study's result from one undisturbed process, and the tokens that it took."""
    found = {}
    for study in STUDIES:
        out = tmp_path_factory.mktemp("alone")
        command = Command(
            [*jobs.words(study), "--out", out], in_small_pieces, STETHOS_CACHE=jobs.new_cache()
        )
        assert command.status() == 0
        found[study] = saved(out), command.tokens
    return found


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_study_resumes_and_redoes_only_what_was_unfinished(
    jobs, alone, tmp_path, study, how
):
    words, (expected, tokens) = [*jobs.words(study), "--out", tmp_path], alone[study]
    killed = Command(words, in_small_pieces)
    assert killed.kill(how, tokens=0.7 * tokens)
    assert killed.status() == (130 if how == signal.SIGINT else -how)
    resumed = Command(words, in_small_pieces)
    assert resumed.status() == 0
    assert resumed.tokens < 0.75 * tokens
    assert not differences(saved(tmp_path), expected, 1e-3)
    assert stethos.cache()["contents"]["steps"]["files"] == 0


def start_ranks(words):
    return [Command(words, in_small_pieces, RANK=rank, WORLD_SIZE=2) for rank in (0, 1)]


@pytest.mark.parametrize("study", STUDIES)
def test_two_ranks_split_the_work_and_give_one_result(jobs, alone, tmp_path, study, capfd):
    expected, tokens = alone[study]
    ranks = start_ranks([*jobs.words(study), "--out", tmp_path])
    assert [rank.status() for rank in ranks] == [0, 0]
    assert [rank.tokens / tokens for rank in ranks] == pytest.approx([0.55, 0.55], abs=0.2)
    assert not differences(saved(tmp_path), expected, 1e-3)
    assert capfd.readouterr().err.count("Saved in") == 1


def test_a_job_that_lost_a_rank_is_started_again(jobs, alone, tmp_path):
    words, (expected, tokens) = [*jobs.words("patch"), "--out", tmp_path], alone["patch"]
    first, second = start_ranks(words)
    assert second.kill(signal.SIGKILL, tokens=0.3 * tokens)
    assert first.kill(signal.SIGTERM)  # as torchrun does
    again = start_ranks(words)
    assert [rank.status() for rank in again] == [0, 0]
    assert sum(rank.tokens for rank in again) < 0.9 * tokens
    assert not differences(saved(tmp_path), expected, 1e-3)


def test_two_runs_share_a_cache(jobs, alone, tmp_path):
    runs = [Command([*jobs.words("patch"), "--out", tmp_path / n], in_small_pieces) for n in "ab"]
    assert [run.status() for run in runs] == [0, 0]
    assert not any(differences(saved(tmp_path / n), alone["patch"][0], 1e-3) for n in "ab")


def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def test_a_full_disk_leaves_the_earlier_result_whole(jobs, tmp_path, capfd):
    words = [*jobs.words("probe"), "--out", tmp_path, "--layers"]
    assert Command([*words, 1]).status() == 0
    before = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert Command([*words, 2, 3], fill_disk).status() == 2
    assert "Error: Cannot write to" in capfd.readouterr().err
    assert {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before
    assert Command([*words, 2, 3]).status() == 0
    assert stethos.load_result(tmp_path).direction.layer in (2, 3)


def test_a_kill_while_writing_leaves_nothing_behind_for_good(jobs, tmp_path, cache_folder):
    def die_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        fill_disk()

    words = ["capture", *jobs.words("probe")[1:3], "--out", tmp_path]
    for flag in ("--cache", "--no-cache"):
        assert Command([*words, flag], die_writing).status() == -signal.SIGXFSZ
    assert any(tmp_path.iterdir())
    assert Command(words).status() == 0
    assert [path.name for path in tmp_path.iterdir()] == ["activations.safetensors"]
    stethos.cache(clear=True)
    assert not [path for path in cache_folder.rglob("*") if path.is_file()]


def test_torchrun_prints_one_result_equal_to_a_single_processs(jobs, alone):
    launch = (
        "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    )
    command = [sys.executable, "-m", "torch.distributed.run", *launch.split(), "-m", "stethos"]
    command += [*jobs.words("monitor score"), "--device", "cpu", "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert stethos.cache()["contents"]["activations"]["files"] == 2
    scores = [row["score"] for row in json.loads(printed)["rows"]]
    expected = [alone["monitor score"][0][f"/rows/{row}/score"] for row in range(150)]
    assert scores == pytest.approx(expected, abs=1e-3)
