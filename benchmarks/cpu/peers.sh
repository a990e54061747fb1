#!/bin/sh
# Runs peers.py with the current releases of the peers, installed under build/ on first use.
set -eu
here=$(dirname "$(readlink -f "$0")")
venv=$here/../../build/peers-venv
if [ ! -e "$venv/ready" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet numpy onnx onnxruntime openvino ai-edge-litert matplotlib >&2
  touch "$venv/ready"
fi
PYTHONPATH=$here/../.. exec "$venv/bin/python" "$here/peers.py" "$@"
