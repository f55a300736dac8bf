#!/bin/sh
# install-packages.sh GROUP...: installs the Debian or Ubuntu packages of those groups that are
# missing. On other systems it only prints what they are called there.
set -eu

packages_of() {
	case $1 in
	build) echo gcc make binutils libc6-dev libdw-dev libelf-dev libunwind-dev libzip-dev zlib1g-dev \
		liblzma-dev libzstd-dev liblz4-dev libdeflate-dev libiberty-dev libjansson-dev libhsa-runtime-dev \
		opencl-c-headers libsqlite3-dev ;;
	deb) echo dpkg-dev ;;
	demo) echo xz-utils ;;
	test) echo libcmocka-dev python3 python3-pytest python3-pytest-xdist g++ binutils elfutils \
		sqlite3 libxml2-utils xz-utils gdb strace util-linux libc6-dbg ;;
	# Tests that need one of these skip without it. CI installs them all.
	optional) echo clang lld mold musl-tools gcc-multilib rustc golang-go nodejs \
		default-jdk-headless linux-perf redis-server nginx-light sudo debuginfod dwz \
		libfuse3-dev chromium chromium-driver python3-selenium fonts-dejavu-core python3-torch \
		libpython3.11-testsuite python3-dev python3-filelock python3-pandas python3-pyopencl pocl-opencl-icd hipcc patchelf \
		openmpi-bin libopenmpi-dev mpich libmpich-dev gfortran python3-mpi4py iproute2 \
		protobuf-compiler tmux zsh fish man-db lintian \
		debootstrap dpkg-dev git runsc postgresql zstd lz4 libabsl-dev libomp-dev libjemalloc2 \
		uftrace delve libzydis-dev ocl-icd-opencl-dev ;;
	lint) echo clang clang-format clang-tidy libclang-rt-dev black flake8 mypy shellcheck eslint \
		node-typescript libfuse3-dev libopenmpi-dev python3-dev golang-go rustfmt default-jdk-headless \
		libabsl-dev libomp-dev libzydis-dev ;;
	*) echo "unknown group $1" >&2 && exit 2 ;;
	esac
}

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
	cat <<-EOF
		This is not Debian or Ubuntu, so install what is missing yourself.
		  Fedora, RHEL: gcc gcc-c++ make elfutils elfutils-devel libunwind-devel libzip-devel
		                zlib-devel xz xz-devel libzstd-devel lz4-devel binutils-devel jansson-devel libdeflate-devel sqlite-devel
		                and for the tests: libcmocka-devel python3-pytest-xdist sqlite libxml2 gdb strace
		  openSUSE:     gcc gcc-c++ make elfutils libdw-devel libelf-devel libunwind-devel
		                libzip-devel zlib-devel xz xz-devel libzstd-devel liblz4-devel binutils-devel libjansson-devel libdeflate-devel sqlite3-devel
		                and for the tests: libcmocka-devel python3-pytest-xdist sqlite3 libxml2-tools gdb strace
		  Arch:         base-devel elfutils libunwind libzip xz zstd lz4 jansson libdeflate sqlite
		                and for the tests: cmocka python-pytest-xdist sqlite libxml2 gdb strace
	EOF
	exit 0
fi

missing=
for group in "$@"; do
	for package in $(packages_of "$group"); do
		if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
			case " $missing " in *" $package "*) ;; *) missing="$missing $package" ;; esac
		fi
	done
done
[ -n "$missing" ] || exit 0

as_root=
if [ "$(id -u)" != 0 ]; then
	as_root=sudo
	if ! command -v sudo >/dev/null; then
		echo "These packages are missing. As root, run: apt-get install$missing" >&2
		exit 1
	fi
fi
echo "Installing${as_root:+ through sudo}:$missing"
$as_root apt-get -qq update
# shellcheck disable=SC2086 # a list of words
$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing >/dev/null
