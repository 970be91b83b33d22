"""The cluster under test, and the commands of docs/install.md."""

import contextlib
import json
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steps import PATIENCE, ROOT, Failed, NotRun, run

Json = dict[str, Any]

SYSTEM = "toolgate-system"
# A second team's namespace, beside the example's.
OTHER = "toolgate-test"
READ: list[Json] = [{"name": "read", "methods": ["GET"]}]
TIMEOUT = f"--timeout={PATIENCE}s"

os.environ["KUBECONFIG"] = os.path.abspath(os.environ["TOOLGATE_TEST_KUBECONFIG"])
# Helm lets these outrank the kubeconfig.
for variable in [name for name in os.environ if name.startswith("HELM_KUBE")]:
    del os.environ[variable]
os.environ["REPOSITORY"], os.environ["TAG"] = os.environ["TOOLGATE_TEST_IMAGE"].rsplit(":", 1)


def node_folder() -> Path:
    if "TOOLGATE_TEST_NODE" not in os.environ:
        raise NotRun("it needs the node of e2e/pods/node")
    return Path(os.environ["TOOLGATE_TEST_NODE"])


def processes(name: str) -> list[int]:
    """The node's processes of this name. Its PID namespace shows no others."""
    node_folder()
    return [int(pid) for pid in run("busybox", "pidof", name).split()]


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def kubectl(namespace: str, *arguments: str | Path, stdin: str = "") -> str:
    return run("kubectl", "-n", namespace, *arguments, stdin=stdin)


def get(namespace: str, *what: str) -> Json:
    found: Json = json.loads(kubectl(namespace, "get", *what, "-o", "json"))
    return found


def apply(namespace: str, *objects: Json) -> None:
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl(namespace, "apply", "-f", "-", stdin=json.dumps(listed))


def pods(component: str) -> list[Json]:
    found = get(SYSTEM, "pods", "-l", f"app.kubernetes.io/component={component}")["items"]
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


def identities(component: str) -> list[tuple[str, int]]:
    """Changes when a pod is replaced or restarts."""
    return [
        (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
        for pod in pods(component)
    ]


def can(user: str, namespace: str, *action: str) -> bool:
    script = 'kubectl auth can-i "$@" || true'
    answer = run("bash", "-c", script, "-", "-n", namespace, f"--as={user}", *action).split()[0]
    return {"yes": True, "no": False}[answer]


def leftovers() -> list[str]:
    kinds = "namespaces,crd,clusterroles,clusterrolebindings,validatingadmissionpolicies"
    return re.findall(r"(?m)^.*toolgate(?!-test).*$", kubectl(SYSTEM, "get", kinds, "-o", "name"))


def documented(heading: str, cwd: Path = ROOT) -> str:
    """Runs the first shell block below a heading of the manual."""
    page = (ROOT / "docs/install.md").read_text()
    block = re.search(rf"^#+ {heading}\n.*?^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    if not block:
        raise Failed(f"docs/install.md has no commands under {heading}")
    return run("bash", "-euo", "pipefail", "-c", block[1], cwd=cwd)


def policy(name: str, rules: list[Json], path: str = "/cgi-bin/api", **spec: object) -> Json:
    """A policy for the example's agent and API."""
    upstream = {"protocol": "HTTP", "url": f"http://orders.shop.svc:8080{path}"}
    return {
        "apiVersion": "toolgate.dev/v1alpha1",
        "kind": "GatePolicy",
        "metadata": {"name": name},
        "spec": {"upstream": upstream, "agents": [{"serviceAccount": "shop/agent"}], "rules": rules, **spec},
    }


def agent_token() -> str:
    return kubectl("shop", "create", "token", "agent", "--audience=toolgate").strip()


def describe() -> None:
    """Prints what helps to explain a failure."""
    logs = ["logs", "-l", "app.kubernetes.io/name=toolgate", "--prefix", "--tail=20", "--ignore-errors"]
    for command in (["get", "pods,gatepolicies", "-A"], ["events", "--types=Warning"], logs):
        try:
            print(kubectl(SYSTEM, *command, "--request-timeout=20s"), flush=True)
        except Failed as failure:
            print(failure, flush=True)
