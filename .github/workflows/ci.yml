name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    # The runner's own image has a MySQL, which conflicts with the MariaDB that .ci/run installs. This image is plain Debian with Go.
    container: golang:1.26
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      # The checkout belongs to another user than the container's, and the go command asks git about it.
      - run: git config --global --add safe.directory "$PWD"
      # .ci/run needs micromamba on the PATH, for the linter and for the servers that Debian lacks.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
