# shellcheck shell=bash
# Stages 2 to 9, which all recipes share. run.sh sources this once data/train, data/dev and the test
# sets exist. The test sets are the data directories whose names start with "test".
# shellcheck disable=SC2154  # start_recipe.sh and cmd.sh set the variables

steps=$recipe/steps
eval_sets=(dev)
for text in data/test*/text; do
  [ ! -f "$text" ] || eval_sets+=("$(basename "$(dirname "$text")")")
done

# A published --init model's settings follow the text of stage 1, and then the durations of stage 2.
refit_config() { [ "${config_yaml##*/}" != fine_tuning.yaml ] || fit_config_to_init; }

if begin_stage 2 "features"; then
  refit_config
  folders=()
  for name in train "${eval_sets[@]}"; do folders+=("data/$name" "data/fbank/$name"); done
  stoppable "$steps/make_fbank.sh" "${config[@]}" --cmd "$train_cmd" --nj "$nj" --perturbed data/train_sp "${folders[@]}"
  refit_config
fi

if begin_stage 3 "tokens"; then
  stoppable "$steps/prepare_lang.sh" "${config[@]}" --cmd "$train_cmd" data/train data/lang
fi

if begin_stage 4 "audit"; then
  # Test sets are never filtered.
  stoppable "$steps/filter_data.sh" "${config[@]}" --cmd "$train_cmd" --nj "$nj" \
    data/train_sp data/lang data/train_clean data/dev data/dev_clean
fi

if begin_stage 5 "warm start"; then
  stoppable "$steps/train_ctc.sh" "${config[@]}" --cmd "$cuda_cmd" --phase warm --init "$init" \
    data/train_clean data/dev_clean data/lang "$exp"
fi

if begin_stage 6 "model averaging"; then
  stoppable "$steps/train_ctc.sh" "${config[@]}" --cmd "$cuda_cmd" --phase parallel --num-jobs "$num_jobs" \
    data/train_clean data/dev_clean data/lang "$exp"
fi

if begin_stage 7 "language model and graph"; then
  lang=data/lang # which may have changed since the model was trained, so the model's own copy goes first
  [ ! -d "$exp/final/lang" ] || lang=$exp/final/lang
  stoppable "$steps/make_graph.sh" "${config[@]}" --cmd "$train_cmd" data/train "$lang" data/graph
fi

if begin_stage 8 "decoding and scoring"; then
  methods=$(ballast step methods "${config[@]}" --model "$exp/final" data/graph)
  for method in $methods; do
    tuned_on= # A method's weights are chosen on dev, which comes first, and applied once to each test set.
    for name in "${eval_sets[@]}"; do
      label=$name # which each line of RESULTS shows, wherever it is quoted
      [ ! -f "data/$name/simulated" ] || label+=_simulated
      stoppable "$steps/decode.sh" "${config[@]}" --cmd "$decode_cmd" --nj "$nj" --method "$method" \
        --graph data/graph --tuned-on "$tuned_on" "$exp/final" "data/$name" "$exp/decode_${label}_$method"
      tuned_on=${tuned_on:-$exp/decode_${label}_$method}
    done
  done
  ballast step tidy-results "$exp"
fi

if begin_stage 9 "report and export"; then
  stoppable "$steps/report.sh" --cmd "$train_cmd" "$exp"
  [ ! -f "$exp/RESULTS" ] || cat "$exp/RESULTS"
fi
