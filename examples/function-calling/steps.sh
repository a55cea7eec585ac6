# What this recipe's scripts share. MODEL is a run in OUT_DIR, and ROWS a file that prepare.py writes.
source "$(dirname "$0")/../recipe.sh"
rows=$out/data grader=rewards.calls.grader_file=$here/calls.py
python3 "$here/prepare.py" "$data" "$rows"

# train CONFIG MODEL ROWS [KEY=VALUE...]
train() {
  "$reroll" run "$here/$1.yaml" "${settings[@]}" output_dir="$out/$2" \
    actor_train.data_args.file_name="$rows/$3.jsonl" "${@:4}"
}

# answer MODEL ROWS [ARGUMENT...]
answer() {
  "$reroll" eval "$here/test.yaml" pretrain="$out/$1" "$grader" \
    validation.data_args.file_name="$rows/$2.jsonl" "${@:3}"
}

# figures MODEL: one line of JSON, on the test rows.
figures() {
  local report
  report=$(answer "$1" test --json)
  python3 -c '
import json, sys
test = json.load(sys.stdin)["all"]
parts = {name: it["mean"] for name, it in test["components"].items()}
print(json.dumps({"exact": test["mean_score"]["mean"], **parts, "rows": test["prompts"]}))' <<<"$report"
}
