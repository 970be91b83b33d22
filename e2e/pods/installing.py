"""Steps that install the chart and follow the manual."""

import re

from agent import ORDERS, SERVICE, approval, approve_and_run, call, hold, shell
from cluster import OTHER, SYSTEM, apply, can, documented, get, identities, kubectl
from steps import equal, matches, refusal, run
from test_chart import EVERY_OPTION, TEMPLATE

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def the_chart_installs_under_restricted_pod_security() -> None:
    for name in (SYSTEM, OTHER):
        apply(
            name, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED}}
        )
    matches(documented("Install"), f"http://{SERVICE}")
    equal(get(SYSTEM, "namespace", SYSTEM)["metadata"]["labels"].items() >= RESTRICTED.items(), True)
    ready = [pod["status"]["containerStatuses"][0]["ready"] for pod in get(SYSTEM, "pods")["items"]]
    equal(ready, [True] * 5)
    equal([restarts for _, restarts in identities("gateway") + identities("operator")], [0] * 4)


def the_api_server_accepts_every_option() -> None:
    # Under other names, as the install's own objects have fields that cannot change.
    rendered = re.sub(r"(?m)^  name: toolgate", "  name: other", run(*TEMPLATE, EVERY_OPTION))
    objects = [each for each in rendered.split("\n---\n") if "\nkind: CustomResourceDefinition" not in each]
    kubectl(SYSTEM, "label", "namespace", SYSTEM, "pod-security.kubernetes.io/warn=restricted")
    created = run(
        "kubectl",
        "create",
        "--dry-run=server",
        "--warnings-as-errors",
        "-f",
        "-",
        stdin="\n---\n".join(objects),
    )
    matches(created, "horizontalpodautoscaler")


def the_documented_example_works() -> None:
    output = documented("A first policy")
    matches(output, rf"orders +HTTP +Enforce +(True +)+http://{SERVICE}{ORDERS} ")
    equal(re.findall(r"(?m) (\d{3})$", output), ["200", "403", "428", "200"])
    matches(output, '(?s)GET /orders.*no_rule.*"done": "POST /refunds"')
    matches(shell('curl -s -w "%{http_code}" "$1"', SERVICE + ORDERS), "401$")


def network_policies_select_the_right_pods() -> None:
    documented("NetworkPolicies")
    matches(call(f"{ORDERS}/guarded"), "^200")
    for each in get(SYSTEM, "networkpolicies")["items"] + get("shop", "networkpolicies")["items"]:
        spec, home = each["spec"], each["metadata"]["namespace"]
        rules = spec.get("ingress", []) + spec.get("egress", [])
        for peer in [spec, *(peer for rule in rules for peer in rule.get("from", []) + rule.get("to", []))]:
            namespace = (
                peer.get("namespaceSelector", {})
                .get("matchLabels", {})
                .get("kubernetes.io/metadata.name", home)
            )
            if "podSelector" in peer and namespace != "kube-system":
                labels = ",".join(map("=".join, peer["podSelector"]["matchLabels"].items()))
                matches(kubectl(namespace, "get", "pods", "-l", labels, "-o", "name"), "^pod/")


def roles_allow_only_their_own_work() -> None:
    documented("Roles")
    for role in ("viewer", "policy-author"):
        kubectl("shop", "create", "rolebinding", role, f"--clusterrole=toolgate-{role}", f"--user={role}")
    gateway = f"system:serviceaccount:{SYSTEM}:toolgate-gateway"
    actions = [
        ("list", "approvalrequests"),
        ("patch", "approvalrequests"),
        ("create", "gatepolicies"),
        ("list", "secrets"),
    ]
    for user, expected in {
        "viewer": [True, False, False, False],
        "policy-author": [False, False, True, False],
        gateway: [True, False, False, False],
    }.items():
        equal((user, [can(user, "shop", *action) for action in actions]), (user, expected))
    name = hold("roles")
    matches(
        refusal("kubectl", "-n", "shop", *approval(name, "system:serviceaccount:shop:agent")),
        "its own request",
    )
    approve_and_run(name, "roles")
