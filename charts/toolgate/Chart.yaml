apiVersion: v2
name: toolgate
description: A gateway between AI agents and their tools, with policies and approvals as custom resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
