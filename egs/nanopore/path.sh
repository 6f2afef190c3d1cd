# shellcheck shell=bash
# Puts Ballast and its Python on PATH, installing them on first use.

# shellcheck source=tools/env.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../tools/env.sh"
