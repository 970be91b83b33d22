# Run these through ./dev, which installs the tools and puts them on PATH.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

host := `rustc --print host-tuple`
static := env("CARGO_TARGET_DIR", "target") / host / "release"

_list:
    @just --list --unsorted

# Lint, build and test; with arguments, which go to `cargo test`, only that
test *args: lint
    cargo build --workspace --locked
    cargo test --workspace --locked "$@"
    (($#)) || e2e/abuse/run "${CARGO_TARGET_DIR:-target}/debug"
    (($#)) || e2e/pods/test "${CARGO_TARGET_DIR:-target}/debug"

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
    for folder in bench pods abuse; do (cd e2e/$folder && ruff format --check . && ruff check . && mypy --strict .) || exit; done
    cd e2e/docs && ruff format --check run && ruff check run && mypy --strict run
    cd e2e/model && ruff format --check to_gguf.py && ruff check to_gguf.py && mypy --strict --ignore-missing-imports to_gguf.py

# Regenerate the CRDs, their copy in the chart, the schema and the reference; arguments go to `cargo build`
manifests *args:
    cargo build --workspace --example generate "$@"
    "${CARGO_TARGET_DIR:-target}/debug/examples/generate"

# Benchmark a release build: `scanners`, `checks`, `calls`, `crowds`, `commands`, `approvals`, or a file to scan; by default all
bench *args:
    cargo build --release --workspace --locked
    ulimit -n 16384; "${CARGO_TARGET_DIR:-target}/release/toolgate-bench" "$@"

# Time the web console in Chromium
bench-console:
    cargo build --release --workspace --locked
    node e2e/peers/console.ts bench "${CARGO_TARGET_DIR:-target}/release/toolgate"

# Time and weigh the chart's pods on a node of its own (needs Linux and root)
bench-pods: _static
    e2e/pods/bench "{{ static }}"

# Replay recorded agent runs under each kind of `flow`; e2e/bench/trajectories.py says what the two files hold
eval-flow runs tiers:
    cargo build --workspace --locked
    e2e/bench/trajectories.py "${CARGO_TARGET_DIR:-target}/debug/toolgate" "$@"

# Kill gateways, the operator, Redis and the API server in turn for ten minutes, under load
soak: (bench "soak")

# Run the parsers on many damaged inputs, other ones each time
fuzz cases="1000000":
    seed=$RANDOM; echo "seed $seed"; PROPTEST_RNG_SEED=$seed PROPTEST_CASES=$1 cargo test --workspace --locked --lib fuzz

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

# Build a release in target/package: binaries, the chart and a krew manifest, to be downloaded from below `url`
package url="https://example.com/releases": _static
    packaging/release "{{ static }}" "$1" "${CARGO_TARGET_DIR:-target}/package"

# As in the image, so that they run on any Linux.
_static:
    RUSTFLAGS='{{ if os() == "linux" { "-C target-feature=+crt-static" } else { "" } }}' cargo build --release --workspace --locked --target {{ host }}

# Run any command with the tools on PATH
run *command:
    @exec "$@"
