#!/usr/bin/env bash
# Your own corpus: --train SRC [--dev SRC] [--test SRC]. Sets that you do not give are held out.
# SRC is a Kaldi data directory, a list in CSV, TSV, JSON or Parquet, or a folder of audio or video with
# transcripts or subtitles. It is never changed.
# Give an option several times to join several sources into its set. With two of --train,
# --train-weights "1 3" shows the second three times in each epoch.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=2
num_jobs=2
train=()
train_weights=
dev=()
test=()
check_options() {
  [ -z "${train[*]-}" ] || [ -z "$corpus" ] || option_error "--corpus stands for --train here; give each source with --train."
  [ -z "$corpus" ] || train=("$corpus")
  [ -n "${train[*]-}" ] || [ "$stage" -gt 1 ] || option_error "name your corpus with --train SRC; see --help."
}
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
fi

if begin_stage 1 "data directories"; then
  # From the caller's directory, where the corpus's relative paths and commands start.
  cd "$BALLAST_CALLER_DIR"
  stoppable ballast step import "${train[@]/#/--train=}" ${dev[@]+"${dev[@]/#/--dev=}"} \
    ${test[@]+"${test[@]/#/--test=}"} --train-weights="$train_weights" "${config[@]}" "$work_dir/data"
  cd "$work_dir"
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"
