---
namespace: kubetrust
name: pki
version: 1.0.0
readme: README.md
authors: [kubetrust.pki maintainers]
description: Keeps Kubernetes and OpenShift installs and upgrades from failing on certificates, kubeconfigs and node CSRs.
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
  - kubetrust-report
  - lab
  - pyproject.toml
  - requirements-dev.txt
  - tests
