import csv
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from models import ROOT, one_layer, run_script

import tandem

ONES = np.ones(4, np.float32)
UNPICKLE_AND_RUN = """if True:
    import pickle, sys, tandem
    model = pickle.loads(bytes.fromhex(sys.argv[1]))
    try:
        print(model([1, 1, 1, 1]).sum(), model.plan.layers[0].device)
    except tandem.Error as error:
        print(error)"""


def test_a_pickle_is_the_description(lenet, tmp_path, monkeypatch):
    assert len(pickle.dumps(lenet)) < 500
    assert pickle.loads(pickle.dumps(lenet)) is lenet
    monkeypatch.chdir(tmp_path)
    file = one_layer(tmp_path, "Neg", "float32", [4])
    for source in (file.name, file.read_bytes()):
        pickled = pickle.dumps(tandem.load(source, pins={"layer": "reference"})).hex()
        assert run_script(UNPICKLE_AND_RUN, pickled, cwd="/") == "-4.0 reference:0\n"


def test_a_worker_never_runs_another_file(tmp_path):
    file = one_layer(tmp_path, "Neg", "float32", [4])
    sent, kept = tandem.load(file), tandem.load(file)
    pickled = pickle.dumps(sent).hex()
    one_layer(tmp_path, "Relu", "float32", [4])
    assert "is not the file that was pickled" in run_script(UNPICKLE_AND_RUN, pickled)
    with pytest.raises(tandem.Error, match="has changed since the model was loaded"):
        pickle.dumps(kept)


def test_a_worker_loads_once(tmp_path):
    file = one_layer(tmp_path, "Neg", "float32", [4])
    model = tandem.load(file)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model, [ONES]).sum() == -4
        file.unlink()
        assert pool.apply(model, [2 * ONES]).sum() == -8
        with pytest.raises(tandem.Error, match="input 'x' must be float32 4, but is float32 2"):
            pool.apply(model, [ONES[:2]])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_what_to_do(lenet):
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(tandem.Error) as error:
        pool.apply(lenet, [np.zeros((1, 1, 28, 28), np.float32)])
    assert "get_context('spawn')" in str(error.value)


def test_no_picture_is_lost_or_doubled_when_a_dask_worker_dies(lenet, tmp_path):
    samples = tandem.example_pictures()
    classes = [int(lenet(lenet.read_picture(file)).argmax()) for file in samples]
    folder = tmp_path / "many pictures"
    folder.mkdir()
    expected = [(f"{i:05}, é.png", str(classes[i % 10])) for i in range(64 * 100 + 7)]
    for i, (name, _) in enumerate(expected):
        shutil.copy(samples[i % 10], folder / name)
    (folder / "broken.png").write_text("not a picture")

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        victim, pid = next(iter(client.run(os.getpid).items()))
        command = [sys.executable, ROOT / "examples/dask/score_folder.py", "lenet5", folder]
        command += [tmp_path / "out.csv", "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scoring:
            worker = cluster.scheduler.workers[victim]
            for line in scoring.stderr:
                if line.startswith("40 of 101 tasks"):
                    break
            had_work = len(worker.processing) > 0
            os.kill(pid, signal.SIGKILL)
            log = scoring.communicate(timeout=600)[1]
        assert scoring.returncode == 0, log
        assert had_work and victim not in cluster.scheduler.workers

    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        *rows, broken = csv.DictReader(file)
    assert [(row["file"], row["class"]) for row in rows] == expected
    assert "broken.png" in broken["error"]
