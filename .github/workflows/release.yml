# A tag like v0.1.0 makes a draft release, with a wheel and a plain binary for each platform.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --profile dist --out wheels
      - name: Install the wheel, and run the quick start
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index wheels/*.whl
          binary=$RUNNER_TEMP/venv/bin/bench-serving
          test "$("$binary" --version | cut -d ' ' -f 2)" = "${GITHUB_REF_NAME#v}"
          "$binary" run --simulate --profile quick-start --out "$RUNNER_TEMP/results"
          "$binary" verify "$RUNNER_TEMP/results"
          mkdir dist
          cp wheels/*.whl dist/
          cp "$binary" .
          tar -czf "dist/bench-serving-$GITHUB_REF_NAME-$TARGET.tar.gz" bench-serving LICENSE-*
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum bench* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag ./*
