name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# Runs on main wait their turn, so that an older one never takes `latest` from a newer one.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade tests build the first release from its commit.
          fetch-depth: 0
      - name: Check out the MCP schemas
        uses: actions/checkout@v4
        with:
          repository: modelcontextprotocol/modelcontextprotocol
          ref: b0f60ba5409db7a6582440a7b473cc0398890f15
          path: mcp-specification
          sparse-checkout: /schema/*/schema.json
          sparse-checkout-cone-mode: false
          persist-credentials: false
      - name: Have the tests check every message against them
        run: |
          schemas=$RUNNER_TEMP/mcp-schemas
          mkdir "$schemas"
          for folder in mcp-specification/schema/*; do
            cp "$folder/schema.json" "$schemas/${folder##*/}.json"
          done
          rm -rf mcp-specification
          echo "REMORA_MCP_SCHEMAS=$schemas" >>"$GITHUB_ENV"
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          key: cargo-${{ hashFiles('**/Cargo.lock', 'Cargo.toml') }}
          path: |
            ~/.cargo/registry
            target
            tests/peers/rmcp/target
            tests/releases
      - run: .ci/run

  build:
    if: github.event_name == 'push'
    needs: check
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image
        run: docker build --tag remora:local .
      - name: Bring it up
        working-directory: deploy/compose
        run: |
          ./setup
          docker compose up --wait
          docker compose cp remora:/usr/local/bin/remora "$RUNNER_TEMP/remora-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: remora-linux-${{ matrix.arch }}
          path: ${{ runner.temp }}/remora-linux-${{ matrix.arch }}
      - name: Push it
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          : "${REGISTRY:?set this repository variable to the host of your registry}"
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:$GITHUB_SHA-$ARCH
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$TOKEN"
          docker tag remora:local "$image"
          docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Tag one image for both architectures
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image:latest" --tag "$image:build-$GITHUB_RUN_NUMBER" \
            "$image:$GITHUB_SHA-x86_64" "$image:$GITHUB_SHA-aarch64"
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Release the binaries
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum remora-linux-* >SHA256SUMS
          gh release create "build-$GITHUB_RUN_NUMBER" --target "$GITHUB_SHA" --latest --generate-notes \
            remora-linux-* SHA256SUMS LICENSE-*
