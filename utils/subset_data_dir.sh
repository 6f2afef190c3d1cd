#!/usr/bin/env bash
# Copies part of a data directory.
#
#   utils/subset_data_dir.sh [--first|--last|--shortest|--speakers|--per-spk] data/train 1000 data/train_1k
#   utils/subset_data_dir.sh --utt-list|--spk-list FILE data/train data/chosen

exec ballast step subset "$@"
