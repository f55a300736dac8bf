#!/bin/sh
# demo.sh BUILD_DIR: diagnoses a deadlock, profiles xz, and leaves both zips in BUILD_DIR/demo.
set -eu
psamp=$1/psamp
out=$1/demo
mkdir -p "$out"
${CC:-cc} -O2 -g -pthread fixtures/bank.c -o "$out/bank"

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

status=0
show "$psamp" run --fail-on deadlock -o "$out/deadlock.zip" -- "$out/bank" || status=$?
if [ "$status" != 3 ]; then
	echo "psamp should have found the deadlock and exited 3, but exited $status" >&2
	exit 1
fi

seq 1 1200000 >"$out/numbers.txt"
show "$psamp" run -o "$out/xz.zip" -- xz -T2 -2 --force "$out/numbers.txt"
rm -f "$out/numbers.txt.xz"

printf '\nUnzip %s or %s, and open flamegraph.svg in a browser.\n' "$out/deadlock.zip" "$out/xz.zip"
