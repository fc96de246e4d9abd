name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# No job sets up Python or uv: that make does so is part of what is tested.
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run

  macos-demo:
    runs-on: macos-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - run: make demo
