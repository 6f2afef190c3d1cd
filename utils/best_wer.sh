#!/usr/bin/env bash
# Prints the line of standard input with the lowest %WER.
#
#   grep decode_dev exp/*/RESULTS | utils/best_wer.sh

LC_ALL=C awk '
  match($0, /%WER [0-9.]+/) {
    wer = substr($0, RSTART + 5, RLENGTH - 5) + 0
    if (!found || wer < lowest) { found = 1; lowest = wer; best = $0 }
  }
  END {
    if (!found) { print "best_wer.sh: no line has a %WER; pipe RESULTS files into it." > "/dev/stderr"; exit 2 }
    print best
  }'
