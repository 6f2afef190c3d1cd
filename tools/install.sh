#!/usr/bin/env bash
# Builds tools/venv, with Ballast, torch and the k2 that matches it. See --help.

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2> /dev/null; then
  echo "install.sh: Ballast needs Python 3.10 or newer; put one on PATH as python3." >&2
  exit 2
fi
exec python3 "$(dirname "$0")/install.py" "$@"
