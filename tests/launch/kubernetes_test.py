"""examples/kubernetes on a real API server and job controller, with this file as the kubelet.

Start it with scripts/test-kubernetes, which isolates it.
"""

import base64
import json
import re
import secrets
import signal
import subprocess
import time
import unittest
from pathlib import Path

import cluster
from cluster import BRIDGE, output

SERVER = "https://127.0.0.1:6443"
NAMESPACE = "team"


def setUpModule():
    cluster.start(nodes=0)
    cluster.add_name("etcd", BRIDGE)


class Kubernetes(cluster.Case):
    def setUp(self):
        super().setUp()
        folder = self.folder
        self.containers = {}  # By pod, for as long as they run.
        self.started = []
        (folder / "volume").mkdir()
        output("mount", "--bind", folder / "volume", "/mnt")
        self.addCleanup(output, "umount", "--lazy", "/mnt")

        token = secrets.token_hex()
        (folder / "tokens").write_text(f"{token},admin,admin\n")
        output("openssl", "genrsa", "-out", folder / "key")
        self.env["KUBECONFIG"] = str(folder / "config")
        self.kubectl(f"config set-cluster test --server={SERVER} --insecure-skip-tls-verify")
        self.kubectl(f"config set-credentials admin --token={token}")
        self.kubectl(f"config set-context test --cluster=test --user=admin --namespace={NAMESPACE}")
        self.kubectl("config use-context test")

        self.start_etcd()
        server = f"""kube-apiserver --etcd-servers=http://{BRIDGE}:2379 --cert-dir={folder}
            --bind-address=127.0.0.1 --advertise-address={BRIDGE} --token-auth-file={folder}/tokens
            --service-cluster-ip-range=10.78.0.0/24 --service-account-issuer={SERVER}
            --service-account-key-file={folder}/key --service-account-signing-key-file={folder}/key
            --disable-admission-plugins=ServiceAccount"""
        self.spawn("apiserver", server.split())
        ready = ["kubectl", "get", "--raw=/readyz"]
        self.until(lambda: self.spawn("ready", ready).wait() == 0, "the API server")
        controller = f"""kube-controller-manager --kubeconfig={folder}/config --controllers=job
            --leader-elect=false --secure-port=0"""
        self.spawn("controller", controller.split())
        self.kubectl(f"create namespace {NAMESPACE}")
        self.kubectl(f"create secret generic muster --from-literal=token={secrets.token_hex()}")

    def kubectl(self, line, *words, **options):
        return output("kubectl", *line.split(), *words, env=self.env, **options)

    def get(self, what):
        return json.loads(self.kubectl(f"get {what} -o json"))

    def apply(self, example, old="", new=""):
        manifest = Path("examples/kubernetes", example).read_text().replace(old, new)
        self.kubectl("apply --validate=strict -f -", input=manifest)

    def value_of(self, variable, metadata):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            data = self.get(f"secret/{secret['name']}")["data"]
            return base64.b64decode(data[secret["key"]]).decode()
        if field := source.get("fieldRef"):
            group, key = re.findall(r"metadata\.(\w+)(?:\['(.*)'\])?", field["fieldPath"])[0]
            return metadata[group][key] if key else metadata[group]
        return variable["value"]

    def start_pod(self, pod):
        metadata, spec = pod["metadata"], pod["spec"]
        name, container = metadata["name"], spec["containers"][0]
        node = cluster.add_node(spec["hostname"])
        if subdomain := spec.get("subdomain"):
            service = self.get(f"service/{subdomain}")["spec"]
            self.assertEqual(service["clusterIP"], "None")
            self.assertLessEqual(service["selector"].items(), metadata["labels"].items())
            cluster.add_name(f"{spec['hostname']}.{subdomain}", cluster.address(node))
        env = {key: self.env[key] for key in ("PATH", "PYTHON_EXEC", "PYTHONUSERBASE", "TMPDIR")}
        env.update(HOME=str(self.folder / name), HOSTNAME=spec["hostname"])
        env.update(KUBERNETES_SERVICE_HOST="10.78.0.1", CUDA_VISIBLE_DEVICES="0")
        env.update(OMP_NUM_THREADS="1")
        env.update({item["name"]: self.value_of(item, metadata) for item in container["env"]})
        argv = [*cluster.inside(node), "unshare", "--pid", "--kill-child", "--mount-proc"]
        argv += container["command"] + container["args"]
        self.containers[name] = self.spawn(name, argv, env=env, cwd="examples/pytorch")
        self.started.append(name)
        self.set_status(name, "Running", {"running": {}})

    def set_status(self, name, phase, state):
        container = {"name": "node", "state": state, "image": "", "imageID": "", "restartCount": 0}
        patch = {"status": {"phase": phase, "containerStatuses": [{**container, "ready": False}]}}
        try:
            self.kubectl(f"patch pod {name} --subresource=status -p", json.dumps(patch))
        except subprocess.CalledProcessError:  # The controller deletes the pods of a Job that ends.
            self.assertEqual(self.kubectl(f"get pod {name} --ignore-not-found"), "")

    def end_pod(self, name, code, reason):
        del self.containers[name]
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ended = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}}
        self.set_status(name, "Failed" if code else "Succeeded", ended)

    def be_the_kubelet(self):
        """Returns how the Job has ended, if it has."""
        time.sleep(0.5)
        for pod in self.get("pods")["items"]:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                continue
            if name not in self.started:
                self.start_pod(pod)
            elif name in self.containers and (code := self.containers[name].poll()) is not None:
                self.end_pod(name, code, "Error" if code else "Completed")
        conditions = self.get("job/train")["status"].get("conditions", [])
        return next((c["type"] for c in conditions if c["type"] in ("Complete", "Failed")), None)

    def kill_for_memory(self, index):
        self.until(lambda: self.be_the_kubelet() or len(self.started) == 4, "the pods")
        self.until(Path("/mnt/model.pt").exists, "a checkpoint")
        name = next(name for name in self.started if name.startswith(f"train-{index}-"))
        self.containers[name].send_signal(signal.SIGKILL)
        self.end_pod(name, 137, "OOMKilled")

    def expect_end(self, how):
        self.assertEqual(self.until(self.be_the_kubelet, "the Job's end"), how, self.logs())

    def expect_resumed(self, rank):
        everything = "".join(self.log(name) for name in self.started)
        self.assertRegex(everything, rf"\[rank {rank}\] process .* resumes after step [1-9]")
        self.assertIn("step 300,", everything)

    def test_a_pod_that_is_killed_for_memory_is_replaced(self):
        self.apply("indexed-job.yaml")
        self.kill_for_memory(2)
        self.expect_end("Complete")
        self.expect_resumed(2)
        self.assertEqual(len(self.started), 5)

    def test_so_is_the_one_that_hosts_the_master(self):
        self.apply("indexed-job.yaml")
        self.kill_for_memory(0)
        self.expect_end("Complete")
        self.expect_resumed(0)

    def test_a_failing_script_fails_the_job_at_once(self):
        self.apply("indexed-job.yaml", "[train.py,", "[sh, -c, exit 7,")
        self.expect_end("Failed")
        self.assertEqual(len(self.started), 4)
        self.assertIn("exit code 7", json.dumps(self.get("job/train")["status"]))

    def test_on_etcd_the_spare_takes_over(self):
        self.apply("spares.yaml")
        self.kill_for_memory(0)
        self.expect_end("Complete")
        self.expect_resumed(0)
        job = f"{NAMESPACE}.train.{self.get('job/train')['metadata']['uid']}"
        status = json.loads(output("muster", "status", job, "--json", "--master", cluster.ETCD))
        self.assertEqual(status["state"], "completed")
        self.assertEqual(len(status["peers"]), 3)


if __name__ == "__main__":
    unittest.main()
