name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # pip would fetch torch's CUDA build, which takes half of the runner's disk. uv can choose the
      # build for the CPU, and .ci/run then finds the version that it wants in place.
      - name: Install torch for the CPU
        run: |
          python3 -m venv .venv
          pipx run uv pip install --python .venv --torch-backend cpu \
            "$(grep -m 1 -o 'torch==[0-9.]*' .ci/run)"
      - run: .ci/run
