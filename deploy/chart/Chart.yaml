apiVersion: v2
name: countersign
description: Approves kubelet certificate signing requests, verifies each node, and records every decision
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
