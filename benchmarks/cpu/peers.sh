#!/bin/sh
# Runs peers.py with the current releases of the peers, installed under build/ on first use.
# With --start-up as its first argument, it runs start_up.py instead.
set -eu
here=$(dirname "$(readlink -f "$0")")
venv=$here/../../build/peers-venv
if [ ! -e "$venv/ready" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet numpy onnx onnxruntime openvino ai-edge-litert matplotlib >&2
  touch "$venv/ready"
fi
script=peers.py
if [ "${1-}" = --start-up ]; then
  script=start_up.py
  shift
fi
PYTHONPATH=$here/../.. exec "$venv/bin/python" "$here/$script" "$@"
