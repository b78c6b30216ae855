name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-linux }
          - { runner: ubuntu-24.04-arm, target: aarch64-linux }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    # The binaries need this image's glibc, 2.36, or a later one.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo build --release --locked && strip target/release/mcpgate
      - name: Check that the tag is the version
        run: test "$(target/release/mcpgate --version)" = "mcpgate ${GITHUB_REF_NAME#v}"
      - run: tar -czf "mcpgate-$GITHUB_REF_NAME-${{ matrix.target }}.tar.gz" README.md LICENSE-* -C target/release mcpgate
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: mcpgate-*.tar.gz

  draft:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum mcpgate-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes mcpgate-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
