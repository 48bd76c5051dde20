name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  quick:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked

  whole-suite:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The tests install Debian 12's packages, make namespaces and run Slurm.
    container:
      image: rust:bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
