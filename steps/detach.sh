# shellcheck shell=bash
# --detach true: submits each stage as a Slurm job that waits for the one before, and ends run.sh.
# Each job is this run.sh again, for one stage, and runs that stage's jobs within its own allocation.
# shellcheck disable=SC2154  # start_recipe.sh and cmd.sh set the variables

for _cmd in "$train_cmd" "$cuda_cmd" "$decode_cmd"; do
  [[ ${_cmd%% *} == *slurm.py ]] || option_error "--detach needs slurm.py for all three commands in $recipe/cmd.sh."
done
[[ $exp == /* ]] || exp=$work_dir/$exp
ballast step jobs "$exp"

# Each job gets its own values of these three options.
_passed=() _index=0
while [ "$_index" -lt "${#_arguments[@]}" ]; do
  _count=2
  [[ ${_arguments[_index]} != *=* ]] || _count=1
  [[ ${_arguments[_index]} =~ ^--(detach|stage|stop[-_]stage|)(=|$) ]] || _passed+=("${_arguments[@]:_index:_count}")
  _index=$((_index + _count))
done

_ids=() _records=()
trap '[ ${#_ids[@]} -eq 0 ] || scancel "${_ids[@]}"' EXIT # half a chain would look like a whole one
_last=
for _stage in {0..9}; do
  if [ "$_stage" -lt "$stage" ] || [ "$_stage" -gt "$stop_stage" ]; then continue; fi
  case $_stage in
    0) _cmd="$cuda_cmd --gpu 1" ;;
    2) _cmd="$train_cmd --num-threads $nj" ;;
    5) _cmd="env BALLAST_RESUMABLE=1 $cuda_cmd --gpu 1" ;;
    6) _cmd="env BALLAST_RESUMABLE=1 $cuda_cmd --gpu $num_jobs" ;;
    8) _cmd="$decode_cmd --num-threads $nj" ;;
    *) _cmd=$train_cmd ;;
  esac
  read -ra _launch <<< "$_cmd"
  _last=$("${_launch[@]}" --detach true --after "$_last" "$exp/log/stage_$_stage.log" \
    "$recipe/${0##*/}" ${_passed[@]+"${_passed[@]}"} --detach false --stage "$_stage" --stop-stage "$_stage")
  _ids+=("$_last") _records+=("$_stage=$_last")
done
ballast step jobs "$exp" ${_records[@]+"${_records[@]}"}
trap - EXIT
printf 'Submitted %d stages. Follow them with: ballast status %q\n' "${#_ids[@]}" "$exp"
echo "Cancel them with: scancel ${_ids[*]-}"
exit 0
