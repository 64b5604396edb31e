---
namespace: kubetrust
name: pki
version: 2.0.0
readme: README.md
authors: [kubetrust.pki maintainers]
description: Approves a Kubernetes or OpenShift cluster's nodes, checks and repairs its certificates and kubeconfigs, and rotates its CAs.
license: [GPL-3.0-or-later]
tags: [kubernetes, openshift, security, certificates, infrastructure]
repository: https://example.invalid/kubetrust/pki # Galaxy requires one; set it before publishing
build_ignore:
  - .*
  - "*/__pycache__"
  - "*.tar.gz"
  - Makefile
  - bench
  - build
  - changelogs/.plugin-cache.yaml
  - kubetrust-report
  - lab
  - pyproject.toml
  - requirements-*.txt
  # Of tests, config.yml stays: ansible-test needs it in the package.
  - tests/cluster
  - tests/conftest.py
  - tests/output
  - tests/simulated
  - tests/support
  - tests/unit
