name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  macos:
    runs-on: macos-15 # Apple silicon
    timeout-minutes: 90
    env:
      KERNGRAD_VALIDATE: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the tools
        run: |
          brew install llvm@19 xxhash dlpack cmocka pkgconf
          python -m pip install -r requirements.txt torch jax
      - name: Build
        id: build
        run: |
          cmake -S . -B build -DCMAKE_PREFIX_PATH="$(brew --prefix)" \
              -DKERNGRAD_LLVM_CONFIG="$(brew --prefix llvm@19)/bin/llvm-config"
          cmake --build build --parallel 3 --target all unit_tests
          build/kerngrad info
      - name: C tests
        run: ctest --test-dir build --output-on-failure --timeout 300
      - name: Tests on cpu
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: python -m pytest --numprocesses 3
      - name: Apple's compiler takes printed Metal
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: |
          for name in damped softmax; do
              build/kerngrad diff "examples/$name.cu" --target metal --block 64 -o "$name.metal"
              xcrun metal -std=metal3.2 -fno-fast-math -c "$name.metal" -o "$name.air"
          done
      - name: Conformance on metal
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        env:
          MTL_DEBUG_LAYER: "1"
        run: |
          tests/conformance/run --kerngrad build/kerngrad --device metal --profile apple \
              basic block control cxx warp opencl metal apple
