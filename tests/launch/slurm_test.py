"""examples/slurm on a real Slurm. Start it with scripts/test-slurm, which isolates it."""

import os
import re
import subprocess
import unittest

import cluster
from cluster import inside, output

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/linear
ReturnToService=2
MessageTimeout=60
# Only Slurm knows these names.
NodeName=v[0-3] NodeHostname=n[0-3] NodeAddr=10.77.0.[1-4] CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""
FAILING = """
import sys, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    sys.exit(7)
import time; time.sleep(600)
"""
REPORT = "--no-python sh -c 'echo rank $RANK of $WORLD_SIZE on $(hostname)'"


def setUpModule():
    cluster.start(nodes=4)


class Slurm(cluster.Case):
    def setUp(self):
        super().setUp()
        folder = self.folder
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        flags = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        self.spawn("munged", ["munged", "--foreground", f"--socket={folder}/munge", *flags])
        self.until((folder / "munge").exists, "munged")
        self.spawn("slurmctld", ["slurmctld", "-D"])
        for node in range(4):
            (folder / f"v{node}").mkdir()
            self.spawn(f"slurmd{node}", [*inside(node), "slurmd", "-D"])
        self.until(lambda: self.slurm("sinfo -h -t idle -o %D") == "4\n", "the nodes")
        self.addCleanup(self.end_jobs)

    def end_jobs(self):
        self.slurm("scancel --partition=all")
        self.until(lambda: not self.slurm("squeue -h"), "an empty queue")

    def slurm(self, line):
        done = subprocess.run(line.split(), env=self.env, capture_output=True, check=False)
        return done.stdout.decode()

    def submit(self, *words):
        sbatch = ["sbatch", "--parsable", f"--output={self.folder}/job.log"]
        self.job = output(*sbatch, *words, env=self.env).strip()

    def train(self, example, *arguments):
        train = ["examples/pytorch/train.py", "--checkpoint", f"{self.folder}/model.pt"]
        self.submit(f"examples/slurm/{example}", "--nproc-per-node=1", *train, *arguments)

    def fail_in(self, example):
        (self.folder / "failing.py").write_text(FAILING)
        flags = ["--nproc-per-node=1", "--max-restarts=0"]
        self.submit(f"examples/slurm/{example}", *flags, f"{self.folder}/failing.py")

    def batch(self, script):
        self.submit("--nodes=4", "--wrap", f"set -e; {script}")
        self.expect_end("COMPLETED", 0)
        return sorted(re.findall(r"rank \d of \d on n\d", self.log("job")))

    def field(self, name):
        return re.findall(rf"\b{name}=(\S+)", self.slurm(f"scontrol show job {self.job}"))[0]

    def expect_end(self, state, code):
        going = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
        self.until(lambda: self.field("JobState") not in going, "the job's end")
        found = self.field("JobState"), self.field("ExitCode")
        self.assertEqual(found, (state, f"{code}:0"), self.log("job"))

    def await_checkpoint(self):
        self.until(lambda: "saved" in self.log("job"), "a checkpoint")

    def resumed(self, rank):
        pattern = rf"\[rank {rank}\] process .* resumes after step (\d+)"
        return [int(step) for step in re.findall(pattern, self.log("job"))]

    def test_a_fixed_size(self):
        self.train("fixed.sh", "--steps=20")
        self.expect_end("COMPLETED", 0)
        self.assertEqual(self.log("job").count("finished with test loss"), 4)

    def test_a_failing_script_ends_a_fixed_size_with_its_code(self):
        self.fail_in("fixed.sh")
        self.expect_end("FAILED", 7)

    def test_the_spare_takes_the_rank_of_a_node_that_goes_down(self):
        self.train("spares.sh", "--steps=40", "--pause=0.3")
        self.await_checkpoint()
        status = f"muster status slurm-{self.job}.0 --master n0:{61440 + int(self.job)}"
        self.assertRegex(self.slurm(status), r"\n1 +v1 +alive")
        self.slurm("scontrol update nodename=v1 state=down reason=test")
        self.until(lambda: re.search(r"\n1 +v3 +alive", self.slurm(status)), "the spare")
        self.expect_end("COMPLETED", 0)
        self.assertGreater(self.resumed(1)[-1], 0)

    def test_a_failing_script_ends_a_job_with_spares_with_its_code(self):
        self.fail_in("spares.sh")
        self.expect_end("FAILED", 7)

    def test_a_requeued_job_resumes(self):
        self.train("requeue.sh", "--steps=40", "--pause=0.3")
        self.await_checkpoint()
        self.slurm(f"scancel --batch --signal=USR1 {self.job}")
        self.until(lambda: self.field("JobState") == "PENDING", "the requeue")

        def started():  # Slurm holds a requeued job back for two minutes.
            self.slurm(f"scontrol update jobid={self.job} starttime=now")
            return self.field("JobState") != "PENDING"

        self.until(started, "the second start")
        self.expect_end("COMPLETED", 0)
        self.assertEqual(self.field("Restarts"), "1")
        self.assertGreater(self.resumed(0)[1], 0)

    def test_a_failing_script_ends_a_job_that_may_be_requeued_with_its_code(self):
        self.fail_in("requeue.sh")
        self.expect_end("FAILED", 7)

    def test_a_line_with_no_srun_runs_on_one_node(self):
        found = self.batch(f"muster run --nproc-per-node 2 {REPORT}")
        self.assertEqual(found, ["rank 0 of 2 on n0", "rank 1 of 2 on n0"])

    def test_one_srun_for_each_node(self):
        run = f"muster run --nnodes 2 --node-rank $i --master-addr n2 {REPORT}"
        found = self.batch(f"for i in 0 1; do srun -N1 -n1 -w v$((2 + i)) {run} & done; wait")
        self.assertEqual(found, ["rank 0 of 2 on n2", "rank 1 of 2 on n3"])

    def test_two_runs_in_one_script(self):
        flags = "--nnodes 4 --rdzv-id $SLURM_JOB_ID --rdzv-backend c10d --rdzv-endpoint n0"
        lines = [f"srun muster run {given} {REPORT}" for given in ("", "", flags, flags)]
        self.assertEqual(
            self.batch("; ".join(lines)), sorted([f"rank {n} of 4 on n{n}" for n in range(4)] * 4)
        )


if __name__ == "__main__":
    unittest.main()
