name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: [cp314, cp315]
    steps:
      - uses: actions/checkout@v4
      - name: Make room for CUDA and torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: pipx run "cibuildwheel>=4.4,<5" --only "${{ matrix.python }}-manylinux_x86_64" --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.python }}
          path: dist/*.whl

  release:
    if: github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: pipx run build --sdist
      - name: Draft a release with the wheels and the sources
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
