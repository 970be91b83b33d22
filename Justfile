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

# Regenerate the CRDs from the Rust types
manifests *args:
    cargo run --example generate "$@"

# Build for release and benchmark; arguments go to `toolgate-bench`
bench *args:
    cargo build --release --workspace --locked
    target/release/toolgate-bench "$@"

# Run any command with the tools on PATH
run *command:
    @exec "$@"
