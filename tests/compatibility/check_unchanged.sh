#!/usr/bin/env bash
# Fails unless tests/released holds exactly the files of released.sha256. It needs no git history.
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/../released"

find . -name __pycache__ -prune -o ! -type d -print0 | xargs -0 sha256sum | sort -k 2 |
  diff <(sort -k 2 ../compatibility/released.sha256) - && exit
echo "Files under tests/released may be added, but never changed or removed. Restore each file that"
echo "has a line with '<'. For a new file, append its line, without '> ', to released.sha256."
exit 1
