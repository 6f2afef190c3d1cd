#!/usr/bin/env bash
# Writes EXP/report.html, and exports the final model to EXP/onnx if it can be. It refuses stale results.

set -euo pipefail
arguments="EXP"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

ballast step check-results "$1"
ballast report "$1"
[ ! -d "$1/final" ] || run_and_show "$1/log/export.log" "${step[@]}" export "$1/final" "$1/onnx"
