"""Whole interpreters, which never import goccl."""

import subprocess
import sys

from ranks import PATIENCE

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]

RESTARTED = """
import os, pathlib, sys, torch, torch.distributed as dist
dist.init_process_group("goccl")
group, x = dist.new_group(), torch.ones(1)
dist.all_reduce(x, group=group)
crashed = pathlib.Path(sys.argv[0] + ".crashed")
if dist.get_rank() == 1 and not crashed.exists():
    crashed.touch()
    os._exit(1)
dist.all_reduce(x)
os.write(1, f"sum {x.item()}".encode())
"""

# It ends with a message, a future and a thread waiting, and a forked child that runs the handlers of exit too.
UNTIDY = """
import os, sys, threading, torch, torch.distributed as dist
rank = int(sys.argv[2])
dist.init_process_group("goccl", sys.argv[1], rank=rank, world_size=2)
group = dist.new_group()
dist.barrier()
if rank == 0:
    dist.irecv(torch.ones(1), 1).get_future().then(lambda future: future.value())
    threading.Thread(target=dist.barrier, args=(group,), daemon=True).start()
    if os.fork() == 0:
        sys.exit()
    assert os.wait()[1] == 0
else:
    try:
        dist.recv(torch.ones(1), 0)
    except RuntimeError as error:
        print(error)
"""


def test_torchrun_restarts(tmp_path):
    (script := tmp_path / "script.py").write_text(RESTARTED)
    output = subprocess.check_output([*TORCHRUN, "--max-restarts=1", script], text=True, timeout=PATIENCE)
    assert output.count("sum 4.0") == 2
    assert (tmp_path / "script.py.crashed").exists()


def test_exit_with_calls_under_way(tmp_path):
    command = [sys.executable, "-c", UNTIDY, f"file://{tmp_path}/store"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"]
    try:
        outputs = [rank.communicate(timeout=PATIENCE)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert "rank 0 has closed" in outputs[1] or "rank 0 went away" in outputs[1]  # if the two had not yet connected
