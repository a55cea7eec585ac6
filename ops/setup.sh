# Sourced by the scripts beside it. Each function installs what is missing and otherwise returns at
# once. Everything goes into a per-user cache, and is renamed into place only when it is whole.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/reroll
# The version that the tch crate in Cargo.toml is written for.
torch_version=2.11.0
# These scripts fetch a missing libtorch themselves, so they build one program and no launcher.
cargo_flags=(--locked --target-dir target --no-default-features --features torch)
# Packages are installed uncompiled, and compiling torch anew on every import takes half a minute.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$cache/pycache

fail() {
  echo "error: $*" >&2
  exit 1
}

is_root_on_debian() {
  [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null
}

# need PACKAGE CHECK...: installs Debian's PACKAGE unless CHECK succeeds.
need() {
  local package=$1
  shift
  "$@" >/dev/null 2>&1 && return
  is_root_on_debian ||
    fail "$package is missing. On Debian or Ubuntu, install it with: sudo apt-get install $package"
  { apt-get update -qq && apt-get install -y -qq --no-install-recommends "$package"; } >&2
}

# A Python environment with pip and nothing else.
new_venv() {
  need python3 command -v python3
  need python3-venv python3 -c 'import ensurepip'
  python3 -m venv --clear "$1"
}

install_libtorch() {
  [ -z "${LIBTORCH:-}" ] || return 0
  local target=$cache/libtorch-$torch_version-cpu
  export LIBTORCH=$target/torch
  [ ! -d "$target" ] || return 0
  echo "Fetching libtorch $torch_version (PyTorch's wheel, 1.2 GB on disk) into $cache" >&2
  mkdir -p "$cache"
  local draft wheels=("torch==$torch_version")
  draft=$(mktemp -d "$cache/.tmp-XXXXXX")
  # The Linux wheel links these two even for CPU use. Its other 2.7 GB of CUDA are not needed.
  [ "$(uname)" != Linux ] || wheels+=(nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96)
  new_venv "$draft/venv"
  # Only the C++ libraries are used, so the wheel need not match this machine's Python.
  "$draft/venv/bin/pip" install --disable-pip-version-check --no-deps --no-compile \
    --only-binary=:all: --python-version 3.11 --target "$draft/wheels" "${wheels[@]}" >&2 ||
    { rm -rf "$draft" && fail "cannot fetch libtorch; set LIBTORCH to a libtorch $torch_version"; }
  [ -d "$target" ] || mv "$draft/wheels" "$target"
  rm -rf "$draft"
}

# Adds NVIDIA's libraries to the wheel that install_libtorch fetched, where the wheel looks for them.
# REROLL_CUDA=1 or 0 overrules whether the machine has an NVIDIA driver.
install_cuda_libraries() {
  local target=$cache/libtorch-$torch_version-cpu wanted=0 draft wheels
  [ ! -e /proc/driver/nvidia/version ] && ! command -v nvidia-smi >/dev/null || wanted=1
  [ "${REROLL_CUDA:-$wanted}" = 1 ] && [ "$LIBTORCH" = "$target/torch" ] || return 0
  [ ! -e "$target/has-cuda" ] || return 0
  echo "Fetching CUDA's libraries (2.7 GB) into $cache; REROLL_CUDA=0 does without" >&2
  # The wheel's own pins.
  mapfile -t wheels < <(sed -nE 's/^Requires-Dist: ((cuda-toolkit|nvidia-)[^;]*).*/\1/p' \
    "$target"/torch-*.dist-info/METADATA)
  draft=$(mktemp -d "$cache/.tmp-XXXXXX")
  new_venv "$draft/venv"
  "$draft/venv/bin/pip" install --disable-pip-version-check --no-compile --only-binary=:all: \
    --target "$draft/wheels" "${wheels[@]}" >&2 && cp -Rlf "$draft/wheels/nvidia" "$target" ||
    { rm -rf "$draft" && fail "cannot fetch CUDA's libraries; REROLL_CUDA=0 does without"; }
  touch "$target/has-cuda"
  rm -rf "$draft"
}

install_build_tools() {
  command -v cargo >/dev/null || fail "Rust is missing. Install it from https://rustup.rs"
  need g++ command -v c++
  install_libtorch
  install_cuda_libraries
}

# unpack PACKAGE PROGRAM: puts a program of Debian's PACKAGE on PATH. The package is unpacked and not
# installed: that needs no root, and starts no service.
unpack() {
  PATH=$PATH:/usr/sbin:$cache/$1/usr/sbin:$cache/$1/usr/bin
  ! command -v "$2" >/dev/null || return 0
  mkdir -p "$cache"
  local draft
  draft=$(mktemp -d "$cache/.tmp-XXXXXX")
  ! is_root_on_debian || apt-get update -qq >&2
  (cd "$draft" && apt-get download -qq "$1" && dpkg -x "$1"_*.deb files) >&2 || {
    rm -rf "$draft"
    fail "$2 is missing. On Debian or Ubuntu, install it with: sudo apt-get install $1"
  }
  mv "$draft/files" "$cache/$1"
  rm -rf "$draft"
}

install_nats_server() {
  unpack nats-server nats-server
}

install_prometheus() {
  unpack prometheus prometheus
  # Newer releases give promtool a package of its own.
  unpack promtool promtool
}

# The tests name this Python by its path, so it stays off PATH.
install_wandb() {
  (install_python wandb 'wandb==0.32.*')
}

install_gem() {
  # One of its dependencies has no wheel.
  need python3-dev python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
  (install_python gem gem-llm==0.1.0)
  export REROLL_GEM_PYTHON=$cache/python-gem/bin/python
}

# What examples/frameworks imports. verifiers needs other versions of openai and mcp than the rest.
install_agent_frameworks() {
  (install_python agents openai==3.77.0 openai-agents==0.30.0 langchain==1.7.1 langchain-openai==1.8.11 \
    openenv==0.10.0 reasoning-gym==0.1.25)
  (install_python verifiers verifiers==0.4.0 uv)
  export REROLL_AGENTS_PYTHON=$cache/python-agents/bin/python
  export REROLL_VERIFIERS_PYTHON=$cache/python-verifiers/bin/python
}

# What the code reward runs responses in.
install_sandbox() {
  need bubblewrap command -v bwrap
  need python3 test -x /usr/bin/python3
}

# install_python NAME REQUIREMENT...: puts an environment with these packages first on PATH.
install_python() {
  local venv=$cache/python-$1
  shift
  if [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ]; then
    echo "Installing $* into $venv" >&2
    new_venv "$venv"
    "$venv/bin/pip" install --disable-pip-version-check --quiet --no-compile "$@" >&2
    echo "$*" >"$venv/installed"
  fi
  PATH=$venv/bin:$PATH
}

# The peer that exports are checked against, and that the benchmark runs beside.
install_transformers() {
  install_python peers "torch==$torch_version" transformers==5.27.1 'trl==1.20.*' accelerate datasets peft psutil tensorboard
}

# For the tests: FSDP2, DeepSpeed, what TRL's rewards import, and the clients of `reroll api`. They go
# beside the peers, so that torch is not fetched again.
install_training_engines() {
  local venv=$cache/python-peers wanted=('deepspeed==0.20.*' msgpack math-verify==0.9.0 'lm-eval[api]==0.4.13' 'openai==3.*')
  if [ "$(cat "$venv/engines" 2>/dev/null)" != "${wanted[*]}" ]; then
    "$venv/bin/pip" install --disable-pip-version-check --quiet --no-compile "${wanted[@]}" >&2
    echo "${wanted[*]}" >"$venv/engines"
  fi
  export REROLL_DEEPSPEED_PYTHON=$venv/bin/python
}

# conda-forge's CPU build, put on PATH. Without micromamba it returns 1, and the caller decides.
install_llama_cpp() {
  local target=$cache/llama.cpp
  PATH=$PATH:$target/bin
  ! command -v llama-server >/dev/null || return 0
  command -v micromamba >/dev/null || {
    echo "llama-server is missing, and so is micromamba, which would install it" >&2
    return 1
  }
  echo "Installing llama.cpp into $target" >&2
  # A conda environment cannot be moved, so it is made in place.
  micromamba create -q -y -p "$target" --override-channels -c conda-forge 'llama.cpp=*=cpu*' >&2 ||
    { rm -rf "$target" && return 1; }
}

# make_gguf MODEL TYPE: converts a SmolLM2 model for llama.cpp, and prints the file's path.
make_gguf() {
  local file=$cache/gguf/${1##*/}-$2.gguf
  [ -f "$file" ] || (
    install_python gguf 'gguf==0.19.*' ml_dtypes safetensors huggingface_hub &&
      python "$root/ops/make/gguf_model.py" "$1" "$file" --type "$2"
  ) >&2 || return 1
  echo "$file"
}

# Debian's Chromium, and Playwright to drive it. That environment stays off PATH.
install_browser() {
  need chromium command -v chromium
  (install_python browser 'playwright==1.*')
  export REROLL_BROWSER_PYTHON=$cache/python-browser/bin/python
}

build_reroll() {
  install_build_tools
  (cd "$root" && cargo build --release "${cargo_flags[@]}")
  reroll=$root/target/release/reroll
}
