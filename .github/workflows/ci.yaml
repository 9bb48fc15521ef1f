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
      - if: github.ref_type == 'tag'
        run: docker save --output image.tar capi-libvirt
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with: {name: image, path: image.tar, retention-days: 1}

  release:
    if: github.ref_type == 'tag'
    needs: [test, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: image}
      - name: Write the clusterctl files
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME" >>"$GITHUB_ENV"
          make release IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          test -d "dist/infrastructure-libvirt/$GITHUB_REF_NAME" || { echo "::error::the tag is not Cargo.toml's version"; exit 1; }
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker load --input image.tar
          docker tag capi-libvirt "$IMAGE"
          docker push "$IMAGE"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "dist/infrastructure-libvirt/$GITHUB_REF_NAME"/*
