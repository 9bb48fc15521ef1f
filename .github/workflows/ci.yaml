name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The lab needs Debian 12, and makes namespaces and mounts of its own.
    container:
      image: rust:1.95-bookworm
      options: --privileged --volume /tmp
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/capi-libvirt-lab
          key: lab-${{ hashFiles('test/e2e/lab/pins/**', 'test/e2e/lab/tools/**', 'test/e2e/lab/image/**') }}
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag capi-libvirt .
      - run: docker run --rm --read-only capi-libvirt --version

  packages:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    # The command runs only where the C library is at least as new as here.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends jq libvirt-dev
      - uses: azure/setup-kubectl@v4
      - run: make cli-packages IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
        shell: bash
      - uses: actions/upload-artifact@v4
        with: {name: packages, path: dist, retention-days: 1}

  release:
    if: github.ref_type == 'tag'
    needs: [test, image, packages]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: packages, path: dist}
      - name: Write the clusterctl files and the image
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME" >>"$GITHUB_ENV"
          make repository image-archive IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          test -d "dist/infrastructure-libvirt/$GITHUB_REF_NAME" || { echo "::error::the tag is not Cargo.toml's version"; exit 1; }
      - name: Push the image
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          buildah push "$IMAGE"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/capi-libvirt* "dist/infrastructure-libvirt/$GITHUB_REF_NAME"/*
