name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
      - run: bash .ci/run
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
      # LightGBM, which some tests use, needs OpenMP.
      - if: runner.os == 'macOS'
        run: brew install libomp
      - run: pip install -e ".[test]"
      - run: pytest -q -n auto
