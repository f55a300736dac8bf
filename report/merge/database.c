#include "report/merge/database.h"

#include <ctype.h>
#include <errno.h>
#include <sqlite3.h>
#include <sys/stat.h>

enum {
	// Of SQLite's virtual machine. rocprofv3's files need less than one for each byte.
	STEPS_PER_BYTE = 50,
	STEPS_PER_CHECK = 1000,
	TEXT_BYTES_PER_STEP = 64,
	LEAST_ROW_BYTES = 8,
	MAX_TEXT_BYTES = 16 << 20,
};

static bool refuse(struct database *database, int status)
{
	if (database->failed)
		return false;
	database->failed = true;
	const char *path = database->path, *why = sqlite3_errmsg(database->handle);
	switch (status & 0xff) {
	case SQLITE_CANTOPEN:
	case SQLITE_IOERR:
		return fail(database->err, sqlite3_system_errno(database->handle), "cannot read %s",
			    path);
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return fail(
			database->err, 0,
			"%s is damaged or cut short; copy it again, or run rocprofv3 again and let the program exit by itself",
			path);
	case SQLITE_INTERRUPT:
		why = "it takes far more work to read than its size explains";
		break;
	case SQLITE_AUTH:
		why = "it has a view or a formula where a table should be";
		break;
	case SQLITE_FULL:
		return fail(
			database->err, 0,
			"there is no room to sort the rows of %s; set TMPDIR to a folder that has some",
			path);
	default:
		break;
	}
	return fail(
		database->err, 0,
		"%s is not as rocprofv3 writes it: %.150s; give the original, or run rocprofv3 with `--output-format csv`",
		path, why);
}

static int spend_steps(void *context)
{
	struct database *database = context;
	return (database->steps_left -= STEPS_PER_CHECK) < 0;
}

static int authorize(void *context, int action, const char *first, const char *second,
		     const char *schema, const char *view)
{
	bool is_allowed = action == SQLITE_SELECT || action == SQLITE_READ ||
			  (action == SQLITE_FUNCTION && same_string(second, "sum"));
	return is_allowed && !view ? SQLITE_OK : SQLITE_DENY;
}

// A database that is opened as immutable is read without these, and would lack what they hold.
static bool check_is_closed(const char *path, struct error *err)
{
	static const char *const ends[] = { "-wal", "-journal" };
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		scoped_free char *log = must_format("%s%s", path, ends[i]);
		struct stat st;
		if (stat(log, &st) == 0 && st.st_size > 0)
			return fail(
				err, 0,
				"%s has unfinished changes in its %s file; let its writer end, or if that was killed, run `sqlite3 FILE vacuum`",
				path, ends[i]);
	}
	return true;
}

bool database_open(struct database *database, const char *path, struct error *err)
{
	*database = (struct database){ .path = path, .err = err };
	struct stat st;
	if (stat(path, &st) < 0)
		return fail(err, errno, "cannot read %s", path);
	if (!check_is_closed(path, err))
		return false;
	database->size = MIN(st.st_size, INT64_MAX / STEPS_PER_BYTE);
	database->steps_left = database->size * STEPS_PER_BYTE;
	scoped_text uri = { 0 };
	text_add(&uri, *path == '/' ? "file:" : "file:./");
	for (const unsigned char *at = (const unsigned char *)path; *at; at++)
		text_printf(&uri, isalnum(*at) ? "%c" : "%%%02X", *at);
	text_add(&uri, "?immutable=1");
	int status =
		sqlite3_open_v2(uri.at, &database->handle,
				SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);
	if (status != SQLITE_OK)
		return refuse(database, status);
	sqlite3_limit(database->handle, SQLITE_LIMIT_LENGTH, MAX_TEXT_BYTES);
	sqlite3_progress_handler(database->handle, STEPS_PER_CHECK, spend_steps, database);
	sqlite3_exec(database->handle, "PRAGMA cell_size_check = ON", NULL, NULL, NULL);
	// SQLite would fill the rest of a last page with zeros.
	scoped_query page = database_query(database, "PRAGMA page_size", "");
	if (!query_next(&page) || !st.st_size || st.st_size % MAX(query_integer(&page, 0), 1))
		return refuse(database, SQLITE_CORRUPT);
	sqlite3_set_authorizer(database->handle, authorize, NULL);
	return true;
}

void database_close(struct database *database)
{
	sqlite3_close(database->handle);
}

static int prepare(struct query *query, const char *sql, const char *suffix)
{
	scoped_text whole = { 0 };
	for (; *sql; sql++) {
		for (const char *at = suffix; *sql == '}' && *at; at++)
			text_bytes(&whole, *at == '"' ? "\"\"" : at, *at == '"' ? 2 : 1);
		text_bytes(&whole, *sql == '{' || *sql == '}' ? "\"" : sql, 1);
	}
	return sqlite3_prepare_v2(query->database->handle, whole.at, -1, &query->statement, NULL);
}

struct query database_query(struct database *database, const char *sql, const char *suffix)
{
	struct query query = { .database = database };
	int status = prepare(&query, sql, suffix);
	if (status != SQLITE_OK)
		refuse(database, status);
	return query;
}

bool database_can_query(struct database *database, const char *sql, const char *suffix)
{
	scoped_query query = { .database = database };
	return prepare(&query, sql, suffix) == SQLITE_OK;
}

bool query_next(struct query *query)
{
	struct database *database = query->database;
	if (database->failed)
		return false;
	bool is_spent =
		query->rows++ > database->size / LEAST_ROW_BYTES || database->steps_left < 0;
	int status = is_spent ? SQLITE_INTERRUPT : sqlite3_step(query->statement);
	return status == SQLITE_ROW || (status != SQLITE_DONE && refuse(database, status));
}

void query_fini(struct query *query)
{
	sqlite3_finalize(query->statement);
}

int64_t query_integer(struct query *query, int column)
{
	bool is_whole = sqlite3_column_type(query->statement, column) == SQLITE_INTEGER;
	int64_t value = is_whole ? sqlite3_column_int64(query->statement, column) : UNKNOWN;
	return value >= 0 ? value : UNKNOWN;
}

int64_t query_real(struct query *query, int column)
{
	int type = sqlite3_column_type(query->statement, column);
	return type == SQLITE_INTEGER || type == SQLITE_FLOAT
		       ? real_cell(sqlite3_column_double(query->statement, column))
		       : UNKNOWN;
}

const char *query_text(struct query *query, int column)
{
	const char *text = (const char *)sqlite3_column_text(query->statement, column);
	query->database->steps_left -=
		sqlite3_column_bytes(query->statement, column) / TEXT_BYTES_PER_STEP;
	return text ?: "";
}
