---
name: Tests

"on":
  pull_request:
  push:
    branches: [main]
    tags: ["*"]
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sanity:
    name: Sanity, ansible-core ${{ matrix.core }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # Every version since the one in meta/runtime.yml. Both jobs have this list.
        include:
          - {core: "2.16", python: "3.10"}
          - {core: "2.17", python: "3.10"}
          - {core: "2.18", python: "3.11"}
          - {core: "2.19", python: "3.11"}
          - {core: "2.20", python: "3.12"}
          - {core: "2.21", python: "3.13"}
          - {core: "2.22", python: "3.14"}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install 'ansible-core==${{ matrix.core }}.*'
      - name: Build and install the package
        run: |
          ansible-galaxy collection build --output-path "$RUNNER_TEMP"
          ansible-galaxy collection install "$RUNNER_TEMP"/kubetrust-pki-*.tar.gz --collections-path "$RUNNER_TEMP"
      - name: Check the package with every Python that it supports
        working-directory: ${{ runner.temp }}/ansible_collections/kubetrust/pki
        run: ansible-test sanity --docker --color

  unit:
    name: Unit, ansible-core ${{ matrix.core }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {core: "2.16", python: "3.10"}
          - {core: "2.17", python: "3.10"}
          - {core: "2.18", python: "3.11"}
          - {core: "2.19", python: "3.11"}
          - {core: "2.20", python: "3.12"}
          - {core: "2.21", python: "3.13"}
          - {core: "2.22", python: "3.14"}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install 'ansible-core==${{ matrix.core }}.*' -r requirements-test.txt
      - run: pytest -q tests/unit
