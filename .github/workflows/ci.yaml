name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The test cluster needs Debian, root, namespaces of its own, and a directory that is no overlay.
    container:
      image: golang:1.26-bookworm
      options: --privileged
      volumes: [/var/tmp]
    steps:
      # The compatibility tests build the last release from history.
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba}
      - uses: actions/cache@v4
        with:
          path: |
            /go/pkg/mod
            ~/.cache/go-build
          key: go-${{ hashFiles('**/go.sum') }}
          restore-keys: go-
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make --keep-going lint test
      - if: github.ref_type == 'tag'
        env:
          IMAGE: ${{ vars.IMAGE_REPOSITORY }}:${{ github.ref_name }}
          LOGIN: ${{ secrets.DOCKER_CONFIG_JSON }}
        run: |
          mkdir -p ~/.docker && printf %s "$LOGIN" >~/.docker/config.json
          make image dist PLATFORMS=linux/amd64,linux/arm64
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}
