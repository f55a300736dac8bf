#!/bin/sh
# lint.sh "COMPILER FLAGS" C_FILE...: every linter and type checker, as `make lint` runs them.
set -eu
flags=$1
shift

step() {
	echo "lint: $1"
}

step clang-format
clang-format --dry-run --Werror "$@"

step "layers, circles and system calls"
/usr/bin/python3 tests/layers.py

step shellcheck
shellcheck .ci/run tests/*.sh tests/fuzz/*.sh cli/package/*.sh fixtures/hangs/*/*.sh

step "black, flake8 and mypy"
/usr/bin/python3 -m black -q --check --diff -l 100 tests symbolize
/usr/bin/python3 -m flake8 tests fixtures symbolize
/usr/bin/python3 -m mypy tests/layers.py tests/bench tests/support symbolize/runtimes/python/generate_*.py

step "eslint and tsc"
NODE_PATH=/usr/share/nodejs:/usr/lib/nodejs eslint --format unix report/formats/*.js report/formats/html/*.js fixtures/*.js
tsc --noEmit --allowJs --checkJs --strict --target es2019 --lib es2019,dom --typeRoots /nonexistent \
	report/formats/*.js report/formats/html/*.js

step "gofmt, go vet, rustfmt and javac"
if gofmt -d fixtures/*.go fixtures/tracing/*.go | grep .; then exit 1; fi
for source in fixtures/*.go fixtures/tracing/*.go; do go vet "$source"; done
/usr/bin/rustfmt --check --edition 2021 fixtures/*.rs fixtures/hangs/*/*.rs fixtures/tracing/*.rs
javac -Xlint:all -Werror -d build/lint fixtures/*.java

step clang-tidy
tidy() {
	extension=$1 options=$2
	shift 2
	printf '%s\n' "$@" | grep "\\.$extension\$" |
		xargs -P "$(nproc)" -I{} sh -c "clang-tidy --quiet {} -- $options 2>/dev/null"
}
tidy c "$flags" "$@"
tidy cpp "-std=gnu++20 -Ifixtures" "$@"
