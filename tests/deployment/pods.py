"""Stands in for a container engine and a kubelet. It changes only paths, secret values, hosts and ports."""

import json
import os
import platform
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.postgres import free_port
from tests.programs import ROOT, output
from tests.server.calls import eventually


def pod_template(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def project(folder, files):
    """Writes or updates a ConfigMap or Secret volume as the kubelet does: by swapping one link."""
    version = folder / f"..{secrets.token_hex(4)}"
    for name, text in files.items():
        (version / name).parent.mkdir(parents=True, exist_ok=True)
        (version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for entry in version.iterdir():
        if not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(f"..data/{entry.name}")


def _moved(text, root, folders):
    return re.sub(rf"(?:^|(?<==))(?=(?:{'|'.join(map(re.escape, folders))})(?:/|$))", str(root), text)


class Image:
    """The Dockerfile's settings, files and compile step. The Python that runs the tests stands for the rest."""

    def __init__(self, root):
        text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
        steps = re.findall(r"(?m)^([A-Z]+) (.*)", text)
        last = dict(steps)
        name, target = last["ARG"].split("=")
        target = target if platform.machine() == "x86_64" else "generic"
        self.env = dict(each.split("=") for each in shlex.split(last["ENV"].replace(f"${{{name}}}", target)))
        self.user, self.root, self._home = last["USER"], root, last["WORKDIR"]
        self.entrypoint = [self.path(each) for each in json.loads(last["ENTRYPOINT"])]
        self.workdir, self.kernels = Path(self.path(self._home)), Path(self.path(self._home)) / "kernels"
        self.workdir.mkdir(parents=True)
        *sources, destination = last["COPY"].split()
        for source in sources:
            shutil.copy(ROOT / source, self.path(destination))
        (compile_step,) = (step for kind, step in steps if kind == "RUN" and "compile_kernels" in step)
        command = " ".join(map(self.path, compile_step.split()))
        env = self.outside_env | self.env
        output(subprocess.run(["sh", "-c", command], env=env, cwd=root, capture_output=True, text=True, check=False))
        self.built = contents(root)

    def path(self, text):
        return _moved(text, self.root, [self._home])

    @property
    def outside_env(self):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        return {"PATH": path, "PYTHONPATH": str(ROOT), "HOME": str(self.root / "home")}


class Pod:
    def __init__(self, workload, image, manifests, secret_values, root):
        spec = pod_template(workload)["spec"]
        (self.container,) = spec["containers"]
        self.image, self.root, self.name = image, root, f"{workload['metadata']['name']}-{secrets.token_hex(3)}"
        self.ports = {each["containerPort"]: free_port() for each in self.container.get("ports", [])}
        self.mounts = {each["name"]: root / each["mountPath"][1:] for each in self.container["volumeMounts"]}
        for volume in spec["volumes"]:
            (folder := self.mounts[volume["name"]]).mkdir(parents=True)
            if source := volume.get("secret"):
                project(folder, secret_values[source["secretName"]])
            elif source := volume.get("configMap"):
                data = manifests["ConfigMap", source["name"]]["data"]
                project(folder, {item["path"]: data[item["key"]] for item in source["items"]})
            elif source := volume.get("persistentVolumeClaim"):
                assert ("PersistentVolumeClaim", source["claimName"]) in manifests
        own = {each["name"]: self._value(each, secret_values) for each in self.container["env"]}
        self.env = image.outside_env | {name: self._local(value) for name, value in (image.env | own).items()}
        arguments = (re.sub(r"\$\((\w+)\)", lambda found: own[found[1]], each) for each in self.container["args"])
        self.command = [*self.container.get("command", image.entrypoint), *map(self._local, arguments)]

    def _value(self, variable, secret_values):
        match variable:
            case {"value": value}:
                return value
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return secret_values[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return self.name
        raise NotImplementedError(variable)

    def _local(self, text):
        text = re.sub(r"0\.0\.0\.0:(\d+)", lambda found: f"127.0.0.1:{self.ports[int(found[1])]}", text)
        moved = _moved(text, self.root, [each["mountPath"] for each in self.container["volumeMounts"]])
        assert moved != text or not re.search("(^|=)/", text), f"{text} is on the read-only root"
        return moved

    def address(self, name):
        (port,) = (each["containerPort"] for each in self.container["ports"] if each["name"] == name)
        return f"127.0.0.1:{self.ports[port]}"

    def passes(self, probe):
        """Without TLS, and on a new connection each time."""
        check = self.container[probe]["grpc"]
        request = health_pb2.HealthCheckRequest(service=check.get("service", ""))
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"127.0.0.1:{self.ports[check['port']]}", options) as channel:
            try:
                reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=10)
            except grpc.RpcError:
                return False
        return reply.status == reply.SERVING

    def run(self):
        return subprocess.run(
            self.command, env=self.env, cwd=self.image.workdir, capture_output=True, text=True, timeout=120, check=False
        )

    @property
    def log(self):
        return (self.root / "log").read_text()

    @contextmanager
    def serving(self):
        def has_started():
            assert process.poll() is None, self.log
            return self.passes("startupProbe") and self.passes("readinessProbe") and "Serving" in self.log

        with (
            (self.root / "log").open("w") as log,
            subprocess.Popen(self.command, env=self.env, cwd=self.image.workdir, stdout=log, stderr=log) as process,
        ):
            self.process = process
            try:
                eventually(has_started)
                yield self
            finally:
                process.terminate()
