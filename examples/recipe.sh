# Sourced by each recipe's scripts, which all take DATA_DIR OUT_DIR [KEY=VALUE...].
# It sets `data`, `out`, `settings`, `here` (the recipe's folder) and `reroll`.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 DATA_DIR OUT_DIR [KEY=VALUE...]" >&2 && exit 2; }
data=$(realpath -m "$1") out=$(realpath -m "$2") here=$(dirname "$(realpath "$0")") settings=("${@:3}")
source "$here/../../ops/setup.sh"
# REROLL names a binary to use as it is.
if [ -n "${REROLL:-}" ]; then reroll=$REROLL; else build_reroll; fi

# write FILE COMMAND...: puts the command's output into FILE, whole or not at all.
write() {
  mkdir -p "$(dirname "$1")"
  "${@:2}" >"$1.part"
  mv "$1.part" "$1"
}
