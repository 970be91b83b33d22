"""What can be checked of the chart without a cluster."""

import os
import re
from pathlib import Path

from steps import CHART, equal, matches, refusal, run, run_steps

TEMPLATE: list[str | Path] = ["helm", "template", "toolgate", CHART, "-n", "toolgate-system"]
EVERY_OPTION = f"--values={Path(__file__).resolve().with_name('every-option.yaml')}"


def the_chart_passes_lint() -> None:
    run("helm", "lint", "--strict", CHART)
    run("helm", "lint", "--strict", CHART, EVERY_OPTION)


def the_chart_renders_the_same_twice_with_no_secret() -> None:
    for options in ([], [EVERY_OPTION]):
        rendered = run(*TEMPLATE, *options)
        equal(run(*TEMPLATE, *options), rendered)
        equal(re.findall(r"(?m)^kind: Secret$", rendered), [])


def wrong_values_are_refused_by_name() -> None:
    for setting, named in {
        "replicas=3": "replicas",
        "gateway.tls.secret=tls": "secret",
        "monitoring.alerts.enable=true": "enable",
        "gateway.replicas=0": "gateway.replicas",
        "gateway.autoscaling.enabled=yes": "autoscaling.enabled",
        "risk.threshold=2": "risk.threshold",
        "watchNamespaces={Shop}": "watchNamespaces",
        "redis.url=redis://:password@redis": "redis.url",
    }.items():
        matches(refusal(*TEMPLATE, "--set", setting), rf"(?s)schema.*{named}")
    matches(refusal(*TEMPLATE, "--set", "redis.caSecret.name=ca"), "needs a redis.url")
    matches(refusal(*TEMPLATE, "--kube-version=1.31.0"), "requires kubeVersion")


def values_become_variables_only_when_set() -> None:
    expected = {
        "RISK_THRESHOLD": 'value: "0"',
        "LLM_BASE_URL": "model.example.com",
        "LLM_TIMEOUT_MS": 'value: "2000000"',
        "LLM_API_KEY": '"key":"token","name":"model"',
        "TOOLGATE_AUDIT_RETENTION": "400d",
        "TOOLGATE_EVENTS_URL": "events.example.com",
        "TOOLGATE_EVENTS_TOKEN": '"name":"events"',
        "OTEL_EXPORTER_OTLP_ENDPOINT": "collector:4318",
        "OTEL_TRACES_SAMPLER_ARG": 'value: "0.1"',
        "SLACK_BOT_TOKEN": '"key":"bot-token","name":"slack"',
        "SLACK_APP_TOKEN": '"key":"app-token","name":"slack"',
    }
    plain, full = run(*TEMPLATE), run(*TEMPLATE, EVERY_OPTION)
    equal([name for name in expected if f"name: {name}\n" in plain], [])
    for name, value in expected.items():
        matches(full, rf"name: {name}\n.*{value}")
    equal("TOOLGATE_GENERATE_REDIS_SECRET" in full, False)


def the_stamp_policy_follows_what_the_cluster_serves() -> None:
    stamp = r"(?m)^apiVersion: (.*)\nkind: MutatingAdmissionPolicy$"
    equal(re.findall(stamp, run(*TEMPLATE)), [])
    for version in ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1"):
        rendered = run(*TEMPLATE, f"--api-versions={version}/MutatingAdmissionPolicy")
        equal(re.findall(stamp, rendered), [version])


if __name__ == "__main__":
    os.environ["KUBECONFIG"] = os.devnull
    run_steps(
        the_chart_passes_lint,
        the_chart_renders_the_same_twice_with_no_secret,
        wrong_values_are_refused_by_name,
        values_become_variables_only_when_set,
        the_stamp_policy_follows_what_the_cluster_serves,
    )
