# Run these through ./dev, which installs the tools and puts them on PATH.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

_list:
    @just --list --unsorted

# Lint, build and test; arguments go to `cargo test`
test *args: lint
    cargo build --workspace --locked
    cargo test --workspace --locked "$@"

# Check formatting, lints and types in every language; arguments go to clippy
lint *args: lint-scripts
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked "$@" -- -D warnings

# Check only the shell, TypeScript and Python
lint-scripts:
    git grep --untracked -nIE '^#!.*[/ ](ba)?sh( |$)' | awk -F: '$2 == 1 { print $1 }' | xargs shellcheck
    cd e2e/peers && node_modules/.bin/biome ci --error-on-warnings . && node_modules/.bin/tsc --noEmit
    cd e2e/peers && ruff format --check client.py && ruff check client.py && mypy --strict client.py
    cd e2e/peers/transparency && ruff format --check . && ruff check . && mypy --strict *.py
    e2e/monitoring/check
    cd e2e/bench && ruff format --check race.py && ruff check race.py && mypy --strict race.py
    cd e2e/model && ruff format --check to_gguf.py && ruff check to_gguf.py && mypy --strict --ignore-missing-imports to_gguf.py

# Regenerate the CRDs, their copy in the chart, the schema and the reference; arguments go to `cargo build`
manifests *args:
    cargo build --workspace --example generate "$@"
    "${CARGO_TARGET_DIR:-target}/debug/examples/generate"

# Benchmark a release build: `scanners`, `calls`, `approvals`, or a file to scan; by default all three
bench *args:
    cargo build --release --workspace --locked
    ulimit -n 8192; "${CARGO_TARGET_DIR:-target}/release/toolgate-bench" "$@"

# Measure the scanners on folders of labelled JSON Lines, each publisher in turn left out of training
eval +data: _trainer
    "${CARGO_TARGET_DIR:-target}/debug/toolgate-train" eval --with engine/train/corpus --with .tools/packages.jsonl "$@"

# Retrain the injection classifier; `data` are folders of labelled JSON Lines, beside the corpus
train +data: _trainer
    "${CARGO_TARGET_DIR:-target}/debug/toolgate-train" fit --out engine/src/scan/injection/weights.bin engine/train/corpus .tools/packages.jsonl "$@"

# Ordinary text comes from whatever is installed here. Delete .tools/packages.jsonl to gather it again.
_trainer:
    cargo build --workspace --locked --bin toolgate-train
    [ -s .tools/packages.jsonl ] || "${CARGO_TARGET_DIR:-target}/debug/toolgate-train" gather \
        "${CARGO_HOME:-$HOME/.cargo}/registry/src" /usr/share/{doc,man,locale,perl,vim} /usr/lib/node_modules \
        "$(python -c 'import sys; print(sys.base_prefix)')/lib" > .tools/packages.jsonl

# Run the model client against a real llama.cpp server; downloads a small model
test-model:
    cargo build --workspace --locked
    e2e/model/serve cargo test --workspace --locked --test e2e real_model -- --ignored --nocapture

# Race a release build against nginx (needs Linux, root, nginx, wrk, iproute2); arguments go to race.py
race *args:
    @e2e/bench/race.py --check "$@"
    cargo build --release --workspace --locked
    e2e/bench/race.py --toolgate "${CARGO_TARGET_DIR:-target}/release/toolgate" "$@"

# Package `kubectl approve` for krew, to be downloaded from below `url`
krew url:
    cargo build --release --workspace --locked
    target=${CARGO_TARGET_DIR:-target}; packaging/krew/package "$target/release/kubectl-approve" "$1" "$target/krew"

# Run any command with the tools on PATH
run *command:
    @exec "$@"
