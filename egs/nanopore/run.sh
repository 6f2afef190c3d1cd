#!/usr/bin/env bash
# Nanopore basecalling, with bases as the words. By default the reads are simulated from a pore model, which
# is the corpus, so the figures say nothing about real reads.
# --train SRC [--dev SRC] [--test SRC] takes your reads: a mapped-signal HDF5 file of Taiyaki's, or a folder
# of them. Sets that you do not give are held out. Give an option several times to join several sources.
# --chunk-samples N is the length of a training chunk, a multiple of 40 (default: 400).
# --simulated-reads N is the number of training reads to simulate (default: 1000).
# --url URL downloads the pore model from a mirror.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=2
num_jobs=2
url=
train=()
dev=()
test=()
chunk_samples=400
simulated_reads=1000
check_options() {
  [ -n "${train[*]-}" ] || [ -z "${dev[*]-}${test[*]-}" ] || option_error "--dev and --test go with your own reads; add --train SRC."
  [ -z "${train[*]-}" ] || [ -z "$corpus" ] || option_error "--corpus is for simulating reads; give it or --train, not both."
}
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

# The user's own --set comes last, so that asking for flip-flop there is an error and no silent change.
fallback=$("$recipe/local/nanopore.py" fallback --config-yaml="$config_yaml")
if [ -n "$fallback" ] && [[ ${set[*]-} != *criterion.class=* ]]; then
  echo "k2 is not installed, and the flip-flop criterion needs it, so this run uses CTC."
  # CTC needs a frame for the blank between repeats, and at flip-flop's subsampling it makes far more errors.
  [ "$config_yaml" != "$recipe/conf/default.yaml" ] || fallback+=" model.options.subsampling=3"
  config=(--config-yaml="$config_yaml" --set="$fallback ${set[*]-}")
fi

if begin_stage 0 "environment and pore model"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus${train[*]-}" ] || stoppable "$recipe/local/nanopore.py" get download/pore_model --url="$url"
fi

if begin_stage 1 "reads and chunks"; then
  if [ -z "${train[*]-}" ]; then
    stoppable "$recipe/local/nanopore.py" simulate --reads="$simulated_reads" \
      "${corpus:-download/pore_model}" data/simulated
    reads=$work_dir/data/simulated
    train=("$reads/train.hdf5") dev=("$reads/dev.hdf5") test=("$reads/test.hdf5")
  fi
  cd "$BALLAST_CALLER_DIR" # where relative paths start
  stoppable "$recipe/local/nanopore.py" prepare "${train[@]/#/--train=}" ${dev[@]+"${dev[@]/#/--dev=}"} \
    ${test[@]+"${test[@]/#/--test=}"} --chunk-samples="$chunk_samples" "$work_dir/data"
  cd "$work_dir"
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"

if [ "$stop_stage" -ge 8 ] && [ -f data/test/simulated ]; then
  echo "Those are base error rates on simulated reads. --train takes real ones."
fi
