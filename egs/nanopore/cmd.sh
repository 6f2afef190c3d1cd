# shellcheck shell=bash
# How jobs are run. run.py runs them on this machine; add --max-jobs-run N to run fewer at once.
# On a cluster, name slurm.py instead, as in "slurm.py --mem 16G --time 4:00:00 --gpus-per-node 4".

export train_cmd=run.py   # features, tokens and filtering
export cuda_cmd=run.py    # training, and the check of its environment
export decode_cmd=run.py  # decoding
