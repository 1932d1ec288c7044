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
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # `.ci/run` installs Debian's packages as root. The tests kill processes, which need an init to reap them.
    container:
      image: rust:1.100-bookworm
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # `scripts/check-released-manual` reads the last release's commit.
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: --channel conda-forge cargo-deny
          init-shell: none
      - name: Set up the tools
        run: |
          echo "$MAMBA_ROOT_PREFIX/envs/tools/bin" >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
      - run: .ci/run

  temporal-example:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: rust:1.100-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: --channel conda-forge temporalio-cli
          init-shell: none
      - run: PATH="$MAMBA_ROOT_PREFIX/envs/tools/bin:$PATH" integrations/temporal/test
