#!/bin/sh
# bundle.sh TREE LAUNCHER: makes an installed tree run anywhere. The program moves to lib/psamp,
# beside a copy of the loader and of each library that it needs.
set -eu
lib=$1/lib/psamp
notices=$1/share/doc/psamp/notices
mkdir -p "$lib" "$notices"
mv "$1/bin/psamp" "$lib/psamp.bin"
install -s -m 755 "$2" "$1/bin/psamp"

ldd "$lib/psamp.bin" | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p' | while read -r library; do
	case $library in
	*/ld-linux*) install -m 755 "$library" "$lib/psamp" ;; # its name becomes that of the process
	*) install -m 644 "$library" "$lib" ;;
	esac
	package=$(dpkg-query -S "*/$(basename "$(readlink -f "$library")")" 2>/dev/null | sed -n '1s/:.*//p')
	if [ -f "/usr/share/doc/$package/copyright" ]; then
		cp "/usr/share/doc/$package/copyright" "$notices/$package-$(dpkg-query -W -f '${Version}' "$package:amd64")"
	fi
done

# What iconv loads for UTF-16. psamp looks for it beside its libc.
modules=$(dirname "$(ldd "$lib/psamp.bin" | sed -n 's|.*=> \(/.*/libc\.so\.6\) .*|\1|p')")/gconv
mkdir "$lib/gconv"
install -m 644 "$modules/UTF-16.so" "$lib/gconv"
for order in LE BE; do
	echo "module UTF-16$order// INTERNAL UTF-16 1"
done >"$lib/gconv/gconv-modules"
