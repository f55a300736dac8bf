#include "report/analysis/story.h"

#include "core/vec.h"
#include "symbolize/runtimes/origin.h"

enum {
	MAX_LIBRARY_FRAMES = 3
};

enum tier {
	TIER_RUNTIME,
	TIER_PACKAGE, // an installed one, or native code with no lines
	TIER_USER,
};

// From the first to be left out to the last.
enum weight {
	WEIGHT_NONE,
	WEIGHT_CALLER,
	WEIGHT_ENTRY,
	WEIGHT_TURN,
	WEIGHT_INNERMOST,
};

struct candidate {
	struct story_frame told;
	enum tier tier;
	enum weight weight;
	bool is_standard, is_chosen;
};

struct candidates {
	struct candidate *at;
	size_t len, cap;
};

bool frame_has_name(const struct profile *profile, const struct frame_row *frame)
{
	const char *module = path_base(profile_frame_module(profile, frame) ?: "");
	return frame->function && !same_string(frame->function, "_start") &&
	       !(*module && starts_with(frame->function, module) &&
		 frame->function[strlen(module)] == '+');
}

static enum tier tier_of(const struct profile *profile, const struct frame_row *frame,
			 enum code_origin origin)
{
	if (frame->kind == FRAME_MARKER || origin > ORIGIN_PACKAGE ||
	    !frame_has_name(profile, frame))
		return TIER_RUNTIME;
	return origin == ORIGIN_USER && frame->file ? TIER_USER : TIER_PACKAGE;
}

// Returns the tier that counts as the user's. A program that is installed as a package has only its
// launcher outside that.
static enum tier list_frames(const struct profile *profile, int64_t stack, struct candidates *all)
{
	bool is_static = stack_is_static(profile, stack), has_own = false;
	size_t last_named = SIZE_MAX;
	bool is_parents = false;
	for (int64_t at = stack; at; at = profile_stack(profile, at)->parent) {
		const struct frame_row *frame = profile_leaf(profile, at);
		enum code_origin origin = frame_origin(profile, frame, is_static);
		enum tier tier = tier_of(profile, frame, origin);
		if (same_string(frame->function, "[signal handler called]") &&
		    last_named < all->len)
			all->at[last_named].told.is_handler = true;
		last_named = tier ? all->len : last_named;
		has_own |= tier == TIER_USER && !same_string(frame->function, "<module>");
		is_parents |= origin == ORIGIN_BIRTH;
		if (is_parents && tier == TIER_USER) {
			vec_push(all, { .told = { frame, .is_parents = true }, .tier = tier });
			break;
		}
		// An interpreter's glue is between any two of its frames, and makes no callback.
		if (!is_parents && origin != ORIGIN_GLUE)
			vec_push(all, { .told.frame = frame,
					.tier = tier,
					.is_standard = origin == ORIGIN_STANDARD });
	}
	return has_own ? TIER_USER : TIER_PACKAGE;
}

static bool is_destructor(const struct frame_row *frame)
{
	return strstr(frame->function, "::~") || frame->function[0] == '~' ||
	       ends_with(frame->function, "__del__") || ends_with(frame->function, "::drop");
}

// Where others' code lies between two of the user's frames, both are part of the story.
static void weigh(struct candidates *all, enum tier own)
{
	struct candidate *inner = NULL, *library = NULL;
	vec_each(candidate, all) {
		const struct frame_row *frame = candidate->told.frame;
		// Of a package, its own place; of a native library, the function that was called.
		if (!inner && candidate->tier == TIER_PACKAGE && own == TIER_USER &&
		    (!library || library->told.frame->kind != FRAME_PYTHON))
			library = candidate;
		if (candidate->tier < own)
			continue;
		if (!inner && candidate > all->at && candidate[-1].is_standard)
			library = candidate - 1;
		bool is_called_back = inner && inner + 1 != candidate;
		bool repeats = inner && frame->function == inner->told.frame->function &&
			       frame->line == inner->told.frame->line;
		candidate->weight = !inner || candidate->told.is_handler     ? WEIGHT_INNERMOST
				    : repeats				     ? WEIGHT_NONE
				    : is_called_back || is_destructor(frame) ? WEIGHT_TURN
									     : WEIGHT_CALLER;
		if (is_called_back && !repeats)
			inner->weight = MAX(inner->weight, WEIGHT_TURN);
		inner = candidate;
	}
	if (inner && inner->weight)
		inner->weight = MAX(inner->weight, WEIGHT_ENTRY);
	if (library)
		library->weight = WEIGHT_ENTRY;
}

// For a stack that has only a language's own library: the first frame in each of its files.
static void tell_library(const struct profile *profile, int64_t stack, struct story *story)
{
	bool has_gap = false;
	for (; stack && story->len < MAX_LIBRARY_FRAMES;
	     stack = profile_stack(profile, stack)->parent) {
		const struct frame_row *frame = profile_leaf(profile, stack);
		if (frame->kind != FRAME_PYTHON &&
		    (!frame->file || frame_origin(profile, frame, false) != ORIGIN_STANDARD))
			continue;
		bool is_new = true;
		for (size_t i = 0; i < story->len; i++)
			is_new &= !same_string(story->at[i].frame->file, frame->file);
		if (is_new)
			story->at[story->len++] =
				(struct story_frame){ frame, .follows_gap = has_gap };
		has_gap = !is_new;
	}
}

struct story story_of(const struct profile *profile, int64_t stack)
{
	scoped_vec struct candidates all = { 0 };
	enum tier own = list_frames(profile, stack, &all);
	weigh(&all, own);
	size_t room = MAX_STORY_FRAMES;
	for (enum weight weight = WEIGHT_INNERMOST; weight; weight--) {
		vec_each(candidate, &all) {
			if (candidate->weight != weight || !room)
				continue;
			candidate->is_chosen = true;
			room--;
		}
	}
	struct story story = { .is_users = own == TIER_USER };
	bool has_gap = false;
	vec_each(candidate, &all) {
		candidate->told.follows_gap = has_gap;
		if (candidate->is_chosen)
			story.at[story.len++] = candidate->told;
		has_gap = !candidate->is_chosen && (has_gap || candidate->weight);
	}
	if (!story.len)
		tell_library(profile, stack, &story);
	return story;
}
