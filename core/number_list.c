#include "core/number_list.h"

#include <ctype.h>

int number_list_has(const char *list, int64_t number, const uint64_t *uuid)
{
	if (same_string(list, "all") || same_string(list, "none") || same_string(list, "-1") ||
	    !*list)
		return same_string(list, "all");
	int has = 0;
	for (char *at = (char *)list;; at++) {
		at += strspn(at, " ");
		if (uuid && starts_with(at, "GPU-") && isxdigit((unsigned char)at[4])) {
			has |= strtoull(at + 4, &at, 16) == *uuid;
		} else if (isdigit((unsigned char)*at)) {
			int64_t first = strtoll(at, &at, 10),
				last = *at == '-' && isdigit((unsigned char)at[1])
					       ? strtoll(at + 1, &at, 10)
					       : first;
			if (last < first)
				return -1;
			has |= first <= number && number <= last;
		} else {
			return -1;
		}
		at += strspn(at, " ");
		if (*at != ',')
			return *at ? -1 : has;
	}
}
