#!/bin/sh
# run.sh BUILD_DIR SECONDS: runs each fuzzer for that long, from seeds that are made here. What a
# fuzzer finds stays in BUILD_DIR/fuzz/corpus, and an input that fails in BUILD_DIR/fuzz.
set -eu
psamp=$1/psamp
fuzz=$1/fuzz
corpus=$fuzz/corpus
for source in tests/fuzz/*.c; do
	mkdir -p "$corpus/$(basename "$source" .c)"
done

cc -O2 -g -pthread fixtures/bank.c -o "$corpus/module/bank"
cc -O0 -pthread -fno-asynchronous-unwind-tables -Wl,--no-eh-frame-hdr fixtures/chain.c -o "$corpus/module/chain"
objcopy --compress-debug-sections=zstd "$corpus/module/bank" "$corpus/module/zstd"
{ cat "$corpus/module/bank" && echo; } >"$corpus/module/odd"
cc -O2 -gdwarf-4 -pthread fixtures/bank.c -o "$corpus/module/dwarf-4"
for name in bank dwarf-4; do
	objcopy --dump-section .debug_line="$corpus/dwarf/$name" \
		--dump-section .debug_aranges="$corpus/dwarf/$name-aranges" --dump-section .debug_abbrev="$fuzz/abbrev" \
		--dump-section .debug_info="$fuzz/info" "$corpus/module/$name" "$fuzz/unchanged"
	python3 -c 'import os, sys; os.write(1, os.path.getsize(sys.argv[1]).to_bytes(2, "little"))' "$fuzz/abbrev" |
		cat - "$fuzz/abbrev" "$fuzz/info" >"$corpus/dwarf/$name-entries"
done

cc -O2 -pthread -Ifixtures fixtures/tracing/patient.c -o "$corpus/plan/patient"
cc -Os -pthread -no-pie -fno-pie -Ifixtures fixtures/tracing/calls.c -o "$corpus/plan/calls"
c++ -O2 -s -pthread -Ifixtures fixtures/tracing/throws.cpp -o "$corpus/plan/throws"
{ cat "$corpus/plan/calls" && printf '\0'; } >"$corpus/plan/odd"

# A small one, since most of a core is stacks that no thread has used.
cc -O2 -pthread -static fixtures/bank.c -o "$fuzz/bank"
# shellcheck disable=SC2016 # for the inner shell
sh -c '"$0" & until "$1" dump --fail-on deadlock $!; [ $? = 3 ]; do :; done; gcore -o "$2" $!; kill -9 $!; mv "$2.$!" "$2"' \
	"$fuzz/bank" "$psamp" "$fuzz/bank.core" >/dev/null 2>&1
python3 -m tests.support.cores "$fuzz/bank.core" "$corpus/core/bank"
xz -c "$corpus/core/bank" >"$corpus/core/bank.xz"

# core_of NAME COMMAND...: a core of that program, once it is deadlocked and its core shows that.
core_of() {
	core=$fuzz/$1.core
	shift
	"$@" >/dev/null &
	for target in $! "$core.$!"; do
		until "$psamp" dump --fail-on deadlock "$target" >/dev/null 2>&1; [ $? = 3 ]; do
			[ "$target" = $! ] || gcore -o "$core" $! >/dev/null 2>&1
		done
	done
	kill -9 $!
	python3 -m tests.support.cores "$core.$!" "$core" 4194304
	rm "$core.$!"
}
export FUZZ_GO_PROGRAM="$fuzz/go_hangs" FUZZ_GO_CORE="$fuzz/go.core" FUZZ_JAVA_CORE="$fuzz/java.core"
CGO_ENABLED=0 GOPROXY=off go build -ldflags=-s -o "$FUZZ_GO_PROGRAM" fixtures/go_hangs.go
core_of go "$FUZZ_GO_PROGRAM" stuck-request
javac -d "$fuzz/classes" fixtures/JavaHangs.java
core_of java env MALLOC_ARENA_MAX=1 java -Xmx16m -Xss256k -XX:ReservedCodeCacheSize=8m \
	-XX:CompressedClassSpaceSize=16m -XX:+PerfDisableSharedMem -cp "$fuzz/classes" JavaHangs monitor-and-lock
for which in 0 1; do
	{ printf '%s' "$which" && head -c 400 "$corpus/core/bank.xz"; } >"$corpus/runtimes/$which"
done

cp /proc/self/maps /proc/self/stat /proc/self/status "$corpus/lines" -f
echo '1000 20 JS:*work a.js:1' >"$corpus/lines/perf"
echo 'void a::b<c, (d)1>::operator<<(int) const::{lambda()#1} [clone .cold]' >"$corpus/lines/name"

"$psamp" run -q --fail-on deadlock -o "$corpus/zip/bank.zip" -- "$corpus/module/bank" >/dev/null 2>&1 || [ $? = 3 ]
"$psamp" config --all | sed 's/^# \([a-z-]* =\)/\1/' >"$corpus/config/all"
cp fixtures/rocprof/* "$corpus/rocprof"
/usr/bin/python3 - >"$corpus/traced/session" <<'END'
import sys
from tests.support.traced import message
sys.stdout.buffer.write(b"\0")
for kind, fields in (3, [(1, 4)]), (1, [(1, 1)]), (7, [(1, 1)]), (5, [(2, 1)]), (2, [(1, 1)]):
    frame = message((2, 3), (6, message((1, 1), (3, message((kind, message(*fields)))))))
    sys.stdout.buffer.write(bytes([len(frame)]) + frame)
END
# A command that kills psamp leaves its journal.
# shellcheck disable=SC2016 # for the inner shell
"$psamp" run -q -o "$corpus/journal/bank" -- sh -c 'timeout 0.6 "$0"; kill -9 $PPID' \
	"$corpus/module/bank" >/dev/null 2>&1 || [ $? = 137 ]
python3 - "$corpus/zip/bank.zip" >"$corpus/tables/bank" <<'END'
import sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
for name in archive.namelist():
    if name.endswith(".csv"):
        sys.stdout.buffer.write(archive.read(name) + b"\f")
END

# shellcheck disable=SC2016 # for the inner shell
basename -s .c tests/fuzz/*.c | xargs -P "$(nproc)" -n 1 sh -c '
	fuzz=$0 seconds=$1 name=$2
	if ! LSAN_OPTIONS=suppressions=tests/fuzz/library_leaks.txt:print_suppressions=0 \
		ASAN_OPTIONS=allocator_may_return_null=1 \
		"$fuzz/tests/fuzz/$name" -seed=1 -max_total_time="$seconds" -timeout=20 -malloc_limit_mb=1000000 \
		-artifact_prefix="$fuzz/$name-" "$fuzz/corpus/$name" >"$fuzz/$name.log" 2>&1; then
		tail -n 60 "$fuzz/$name.log"
		exit 1
	fi
	echo "fuzz $name: $(tail -n 1 "$fuzz/$name.log")"' "$fuzz" "$2"
