// Tells a code object from the next one at its address. Most frames are named after their thread
// has been released, and by then it may have freed their code and compiled more.
#include "symbolize/runtimes/python/objects.h"

enum {
	// Most code lives as long as its process, and reading it would lengthen every stop. If
	// trusted code is replaced after all, one sample is torn.
	MATCHES_TO_TRUST = 16,
	// Where code has been replaced once it tends to be again, even by code that looks the same.
	MATCHES_TO_FORGIVE = 256
};

static uint64_t read_identity(struct python *python, uint64_t code)
{
	const struct python_layout *at = &python->at;
	const uint64_t fields[] = { peek_number(python, code, at->code_first_line, 4),
				    peek_word(python, code, at->code_name),
				    peek_word(python, code, at->code_file),
				    peek_word(python, code, at->code_lines) };
	return hash_bytes(fields, sizeof(fields));
}

void python_identify_code(struct python *python, struct python_link *link)
{
	uint64_t number = map_get(&python->seen_code_numbers, link->code, 0);
	struct seen_code seen = number ? python->seen_code.at[number - 1] : (struct seen_code){ 0 };
	link->code_identity = seen.matches == MATCHES_TO_TRUST ? seen.identity
							       : read_identity(python, link->code);
	link->code_is_new = seen.matches <= 0 || link->code_identity != seen.identity;
}

bool python_code_is_unchanged(struct python *python, const struct python_link *link)
{
	uint64_t identity = read_identity(python, link->code);
	bool added;
	uint64_t number = map_number(&python->seen_code_numbers, link->code, 0, &added);
	if (added)
		vec_push(&python->seen_code, { .identity = identity });
	struct seen_code *seen = &python->seen_code.at[number - 1];
	seen->matches = seen->identity == identity ? MIN(seen->matches + 1, MATCHES_TO_TRUST)
						   : -MATCHES_TO_FORGIVE;
	seen->identity = identity;
	return identity == link->code_identity;
}
