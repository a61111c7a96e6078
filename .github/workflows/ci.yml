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
    runs-on: ubuntu-24.04
    container:
      image: golang:1.26-bookworm
      options: --privileged --init # the tests make network namespaces
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the nested modules require an earlier commit
      - run: git config --global --add safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccl-ci
          key: ccl-ci-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('ci/**') }}
      - run: .ci/run
