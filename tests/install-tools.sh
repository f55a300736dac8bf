#!/bin/sh
# install-tools.sh: installs what the tests and benchmarks take from conda-forge and npm, and is
# missing: each CPython, the Python profilers that are our peers, a second ROCm runtime, newer MPI
# libraries with mpi4py, other releases of Go and the JDK, the C libraries of RHEL 7 and 8, and
# speedscope. It goes where every user can read it: $PSAMP_TEST_TOOLS, or else /var/tmp/psamp-tools.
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
create 3.15 "python=3.15.*=*_cp315"
create rhel7 sysroot_linux-64=2.17
create rhel8 sysroot_linux-64=2.28 kernel-headers_linux-64=4.18
create peers python=3.13 py-spy pystack
create openmpi5 openmpi=5 mpi4py python=3.13
create mpich5 mpich=5 mpi4py python=3.13
for version in 1.17 1.22 1.26; do
	create "go$version" "go-nocgo=$version"
done
for version in 8 11 21 25; do
	create "jdk$version" "openjdk=$version"
done
create rocm rocr-runtime=6.3.3 hip-runtime-amd=6.3.3
if [ ! -e "$tools/node_modules/speedscope" ]; then
	command -v npm >/dev/null || { create node nodejs && PATH=$tools/node/bin:$PATH; }
	echo "Installing into $tools: speedscope"
	npm install --silent --no-audit --no-fund --no-save --ignore-scripts --prefix "$tools" speedscope@1.25.0
fi
