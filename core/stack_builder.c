#include "core/stack_builder.h"

int64_t stack_builder_frame(struct stack_builder *builder, const struct frame_row *frame)
{
	struct profile *profile = builder->profile;
	struct frame_row row = *frame;
	row.frame = 0;
	row.function = strings_intern(&profile->strings, row.function);
	row.file = strings_intern(&profile->strings, row.file);
	row.foreign = strings_intern(&profile->strings, row.foreign);
	uint64_t hash = hash_bytes(&row, sizeof(row));
	for (uint64_t collision = 0;; collision++) {
		bool added;
		row.frame = (int64_t)map_number(&builder->frames, hash, collision, &added);
		if (added)
			return profile_add(profile, TABLE_FRAMES, &row);
		if (memcmp(profile_frame(profile, row.frame), &row, sizeof(row)) == 0)
			return row.frame;
	}
}

int64_t stack_builder_push(struct stack_builder *builder, int64_t parent, int64_t frame)
{
	bool added;
	int64_t key =
		(int64_t)map_number(&builder->stacks, (uint64_t)parent, (uint64_t)frame, &added);
	if (added)
		profile_add(builder->profile, TABLE_STACKS,
			    &(struct stack_row){ key, parent, .frame = frame });
	return key;
}

void stack_builder_fini(struct stack_builder *builder)
{
	map_fini(&builder->frames);
	map_fini(&builder->stacks);
}
