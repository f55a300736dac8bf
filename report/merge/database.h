// An SQLite database as untrusted input. Neither it nor its folder is written to or locked. Only
// tables are read, never views, and all queries together get work in proportion to the file's size.
#pragma once

#include "core/error.h"
#include "core/table.h"

struct database {
	const char *path;
	struct sqlite3 *handle;
	int64_t size, steps_left;
	struct error *err;
	bool failed; // the error has been set, and later queries have no rows
};

// Borrows `path` and `err`. It must not move, and needs database_close() even if this fails.
bool database_open(struct database *database, const char *path, struct error *err);
void database_close(struct database *database);

struct query {
	struct database *database;
	struct sqlite3_stmt *statement;
	int64_t rows;
};

#define scoped_query scoped(query_fini) struct query

// In `sql`, {name} stands for the table whose name is `name` and then `suffix`.
struct query database_query(struct database *database, const char *sql, const char *suffix);
bool database_can_query(struct database *database, const char *sql, const char *suffix);
// False at the end, or with the database's `failed` set.
bool query_next(struct query *query);
void query_fini(struct query *query);

// UNKNOWN unless it is a whole number, and not negative.
int64_t query_integer(struct query *query, int column);
// As real_cell() keeps it.
int64_t query_real(struct query *query, int column);
// Empty for NULL. It holds until the next row.
const char *query_text(struct query *query, int column);
