#include "report/format.h"

#include <strings.h>

#include "report/formats/flamegraph.h"
#include "report/formats/html/html.h"
#include "report/formats/perfetto/perfetto.h"
#include "report/formats/pprof.h"
#include "report/formats/speedscope.h"
#include "report/text/summary.h"

const char *const format_words[FORMAT_COUNT + 1] = { "auto",  "zip",	    "svg",
						     "html",  "folded",	    "perfetto",
						     "pprof", "speedscope", "text" };
const char *const format_extensions[FORMAT_COUNT] = {
	".zip", ".zip", ".svg", ".html", ".folded", ".pftrace", ".pb.gz", ".speedscope.json", ".txt"
};

enum format format_of_name(const char *path)
{
	for (int format = FORMAT_ZIP; format < FORMAT_COUNT; format++) {
		size_t length = strlen(path), tail = strlen(format_extensions[format]);
		if (length >= tail &&
		    strcasecmp(path + length - tail, format_extensions[format]) == 0)
			return (enum format)format;
	}
	return FORMAT_ZIP;
}

void write_format(struct spool *spool, enum format format, const struct profile *profile,
		  enum view view)
{
	scoped(call_tree_fini) struct call_tree tree = { 0 };
	if (view == VIEW_DEFAULT)
		view = format == FORMAT_SVG || format == FORMAT_HTML ? picture_view(profile)
								     : VIEW_WALL;
	switch (format) {
	case FORMAT_SVG:
		call_tree_build_picture(&tree, profile, view);
		write_flamegraph(&spool->text, &tree, profile, view);
		break;
	case FORMAT_FOLDED:
		call_tree_build(&tree, profile, view);
		write_folded(&spool->text, &tree);
		break;
	case FORMAT_HTML:
		write_html(spool, profile, view);
		break;
	case FORMAT_PERFETTO:
		write_perfetto(spool, profile);
		break;
	case FORMAT_PPROF:
		write_pprof(&spool->text, profile, view);
		break;
	case FORMAT_SPEEDSCOPE:
		write_speedscope(spool, profile, view);
		break;
	default:
		write_summary(&spool->text, profile, (struct summary_options){ .full = true });
	}
}
