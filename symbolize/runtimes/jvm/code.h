// From an address in the JVM's generated code, or from a method and a bytecode, to Java frames.
#pragma once

#include "symbolize/runtimes/jvm/vm.h"

struct java_code {
	uint64_t blob, id;
	uint64_t start, complete; // the second is where its frame has been built
	uint64_t frame_bytes;
	bool is_method; // else a stub, whose one site is its name
	bool is_exact;	// the compiler has noted this very address, as it does each call
	size_t site_count;
	const struct source_site *sites[]; // innermost first
};

// NULL if the address is in none of the JVM's code. It holds until the next tick.
const struct java_code *jvm_code_at(struct jvm *jvm, uint64_t pc, bool is_caller);

// The address of the method's first bytecode, and of their end. Empty if it has none, or is no
// method.
struct code_range jvm_bytecodes(struct jvm *jvm, uint64_t method);

// NULL if that is no method. The index of the bytecode may be -1.
const struct source_site *jvm_site(struct jvm *jvm, uint64_t method, int index);

// The class of a frame that this has named in that process, or 0. It may have been unloaded.
uint64_t jvm_class_of_site(struct jvm *jvm, const struct source_site *site);
