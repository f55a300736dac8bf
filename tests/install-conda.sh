#!/bin/sh
# install-conda.sh: installs what the tests and benchmarks take from conda-forge, and is missing:
# each CPython, the Python profilers that are our peers, and a second ROCm runtime. It goes where
# every user can read it: $PSAMP_TEST_TOOLS, or else /var/tmp/psamp-tools.
set -eu
tools=${PSAMP_TEST_TOOLS:-/var/tmp/psamp-tools}
if ! command -v micromamba >/dev/null; then
	echo "This needs micromamba on PATH. Without it, the tests that need conda-forge skip." >&2
	exit 1
fi
umask 022

create() {
	name=$1
	shift
	[ ! -e "$tools/$name/.installed" ] || return 0
	echo "Installing into $tools/$name: $*"
	micromamba create -q -y -r "$tools/.cache" -p "$tools/$name" --override-channels -c conda-forge "$@" >/dev/null
	touch "$tools/$name/.installed"
}

for version in 3.7 3.8 3.9 3.10 3.11 3.12; do
	create "$version" "python=$version.*=*_cpython"
done
for minor in 13 14; do
	create "3.$minor" "python=3.$minor.*=*_cp3$minor"
	create "3.${minor}t" "python=3.$minor.*=*_cp3${minor}t"
done
create peers python=3.13 py-spy pystack
create rocm rocr-runtime=6.3.3 hip-runtime-amd=6.3.3
