# shellcheck shell=bash
# How jobs are run. run.py runs them on this machine; add --max-jobs-run N to run fewer at once.

export train_cmd=run.py   # features, tokens and filtering
export cuda_cmd=run.py    # training, and the check of its environment
export decode_cmd=run.py  # decoding
