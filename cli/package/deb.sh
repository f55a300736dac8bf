#!/bin/sh
# deb.sh TREE VERSION OUTPUT: packs a tree that was installed with PREFIX=/usr.
set -eu
tree=$(realpath "$1")
docs=$tree/usr/share/doc/psamp
maintainer=${DEB_MAINTAINER:-The psamp authors <psamp@psamp.invalid>}
umask 022

strip --strip-unneeded -R .comment -R .note "$tree/usr/bin/psamp" "$tree"/usr/lib/psamp/*.so
mv "$tree/usr/share/zsh/site-functions" "$tree/usr/share/zsh/vendor-completions"
mv "$docs/LICENSE" "$docs/copyright"
sed -i 's/](LICENSE)/](copyright)/' "$docs/README.md"
echo "
On Debian, the texts of the GPL and the LGPL are in /usr/share/common-licenses/GPL-2 and LGPL-2." >>"$docs/copyright"
printf 'psamp (%s) unstable; urgency=medium\n\n  * Version %s.\n\n -- %s  %s\n' "$2" "$2" \
	"$maintainer" "$(date -R -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")" >"$docs/changelog"
gzip -9n "$docs/changelog" "$tree/usr/share/man/man1/psamp.1"

# dpkg-shlibdeps wants to stand in a source package.
mkdir "$tree/debian" "$tree/DEBIAN"
: >"$tree/debian/control"
depends=$(cd "$tree" && dpkg-shlibdeps -O usr/bin/psamp usr/lib/psamp/*.so 2>/dev/null)
rm -r "$tree/debian"

cat >"$tree/DEBIAN/control" <<END
Package: psamp
Version: $2
Architecture: amd64
Maintainer: $maintainer
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: ${depends#*Depends=}
Suggests: libdebuginfod1
Section: devel
Priority: optional
Description: sampling profiler and hang diagnoser
 psamp says where a process's time goes and why it is stuck, from outside it
 and without root. It reads C, C++, Rust and Python stacks, MPI jobs and AMD
 GPU queues, and leaves a zip of CSV tables, flamegraphs and an HTML report.
END
(cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
chmod -R u=rwX,go=rX "$tree"
dpkg-deb --root-owner-group --build "$tree" "$3" >/dev/null
