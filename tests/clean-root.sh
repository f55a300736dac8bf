#!/bin/sh
# clean-root.sh BUILD_DIR SUITE: in a fresh Debian of that release from debootstrap, runs the
# relocatable tarball, then the README's two commands as an ordinary user with sudo. It needs root,
# and takes the mirror from this machine's APT sources.
set -eu
build=$(realpath "$1")
root=$(mktemp -d "${TMPDIR:-/var/tmp}/psamp-clean-XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# shellcheck disable=SC2016 # for apt-get
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
eval "$(apt-config shell http_proxy Acquire::http::Proxy)"
export http_proxy
debootstrap --variant=minbase "$2" "$root" "$mirror" >/dev/null
cp -r /etc/apt/apt.conf.d /etc/hosts "$root/etc/" && mv "$root/etc/apt.conf.d"/* "$root/etc/apt/apt.conf.d"
tar -xf "$build"/psamp-*-linux-x86_64.tar.gz -C "$root/opt"
tar -xf "$build"/psamp-*[0-9].[0-9].tar.gz -C "$root/srv"

cat >"$root/steps" <<'END'
set -eux
useradd -m user
su user -c 'cd && /opt/psamp-*/bin/psamp run -o out.zip -- sha256sum /usr/bin/* >/dev/null && /opt/psamp-*/bin/psamp report out.zip | grep -q "Hottest functions"'
apt-get -qq update
apt-get -qq install -y --no-install-recommends make sudo >/dev/null
echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chown -R user /srv/psamp-*
su user -c 'cd /srv/psamp-* && make demo && make test'
END
# The mounts end with their namespace. pivot_root, unlike chroot, leaves user namespaces usable.
# shellcheck disable=SC2016 # for the inner shell
unshare --mount sh -ec 'mount --bind "$0" "$0" && cd "$0"
	for folder in proc sys dev; do mount --rbind /$folder $folder; done
	pivot_root . mnt && umount -l /mnt
	exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin sh /steps' "$root"
