// Java's classes and objects. An object's address holds only until the next collection. Each
// function takes 0 for one, and then gives 0 or nothing.
#pragma once

#include "symbolize/runtimes/jvm/vm.h"

// The text of an entry of a constant pool. False if there is none.
bool jvm_pool_text(struct jvm *jvm, uint64_t pool, uint64_t index, struct text *out);
// "java.util.Map$Entry"
bool jvm_class_name(struct jvm *jvm, uint64_t class, struct text *out);

uint64_t jvm_class_of(struct jvm *jvm, uint64_t object);
// Whether the name of its class, or of one that this extends, ends so.
bool jvm_is_a(struct jvm *jvm, uint64_t object, const char *name_end);

// What a field of the JVM's own refers to, which from 17 on is through a handle.
uint64_t jvm_held_object(struct jvm *jvm, uint64_t base, int64_t offset);

// A field by its name, which is a literal.
uint64_t jvm_field(struct jvm *jvm, uint64_t object, const char *name);
uint64_t jvm_number_field(struct jvm *jvm, uint64_t object, const char *name, size_t size);

uint64_t jvm_array_length(struct jvm *jvm, uint64_t array);
uint64_t jvm_element(struct jvm *jvm, uint64_t array, uint64_t index);
bool jvm_string(struct jvm *jvm, uint64_t string, struct text *out);

// Adds "Bank.lock" for a static field of the class that has the object, or has one whose field
// `sync` does. False if there is none.
bool jvm_name_static(struct jvm *jvm, uint64_t class, uint64_t object, struct text *out);

// Reads afresh from here on. While it gives the same, and not 0, no object has moved.
uint64_t jvm_epoch(struct jvm *jvm);
