#!/usr/bin/env bash
# fuzz.sh READER [SECONDS] [FOLDER...]
# Fuzzes one reader of tests/fuzz/readers.cpp with libFuzzer under the sanitizers. The folders hold
# further files to start from. What it finds stays in build/fuzz/runs/READER.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
export FUZZ_READER=${1:?name a reader: onnx, tflite, npy, plan, tuning, cache or netpbm}
run=$ROOT/build/fuzz/runs/$FUZZ_READER

install_missing "${BUILD_PACKAGES[@]}" catch2 clang-19 libclang-rt-19-dev llvm-19
BUILD_TARGET=fuzzer build fuzz
mkdir -p "$run/corpus"
for folder in "${@:3}"; do cp -r "$folder/." "$run/corpus"; done
cd "$run"
# The readers' files are synced to disk, which in memory costs nothing.
TMPDIR=/dev/shm exec ../../test-bin/fuzzer corpus -max_total_time="${2:-900}" -max_len=16384 \
  -timeout=30 -rss_limit_mb=4096 -malloc_limit_mb=2048
