#include <poll.h>

#include "cli/live.h"
#include "cli/screen.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "core/replay.h"
#include "report/analysis/functions.h"
#include "report/text/diagnostics.h"
#include "report/text/rank_findings.h"
#include "report/text/top_text.h"

enum {
	KEPT_WINDOWS = 5,
	LOG_ROWS = 40,
	LOG_COLUMNS = 80,
};

struct top {
	const struct settings *settings;
	struct sampler *sampler;
	struct profile *windows[KEPT_WINDOWS];
	size_t count;
	struct profile *harms; // of all windows, to be told at the end
	bool on_screen, over, gone, finished, stuck;
	bool is_empty; // the filters leave nothing
	struct screen_size drawn;
	struct top_view view;
};

static void draw(struct top *top)
{
	scoped_text text = { 0 };
	top->drawn = screen_size();
	top->view.is_log = !top->on_screen;
	top->view.rows = top->on_screen ? top->drawn.rows - 1 : LOG_ROWS;
	top->view.columns = top->on_screen ? top->drawn.columns : LOG_COLUMNS;
	if (top->count)
		write_top(&text, top->windows, top->count, &top->view);
	text_add(&text, top->is_empty ? " The filters leave no thread.\n" : "");
	if (top->on_screen) {
		if (top->count)
			text_printf(
				&text,
				" Arrows choose a thread, Enter %s its stack, s sorts (by %s), q quits",
				top->view.shows_stack ? "shuts" : "opens",
				top_order_words[top->view.order]);
		else
			text_add(&text, " sampling; q quits");
		screen_draw(&text, wants_colour(top->settings, STDOUT_FILENO));
	} else if (top->count) {
		text_char(&text, '\n');
		top->over |= !write_all(STDOUT_FILENO, text.at, text.len);
	}
}

static void add_window(struct top *top, struct profile *window)
{
	profile_compare_ranks(window);
	top->is_empty = !profile_filter(window, &top->settings->filter);
	profile_total_functions(window);
	if (top->count == KEPT_WINDOWS) {
		profile_free(top->windows[0]);
		memmove(top->windows, top->windows + 1, --top->count * sizeof(struct profile *));
	}
	top->windows[top->count++] = window;
	draw(top);
}

static void handle_signal(struct top *top, int signal)
{
	top->over |= signal_asks_to_end(signal);
	if (!signal_is_job_stop(signal) && signal != SIGCONT)
		return;
	if (signal != SIGCONT) {
		screen_leave();
		live_suspend(top->sampler, signal);
	}
	top->on_screen = screen_enter();
	if (top->on_screen)
		draw(top);
}

// An arrow key sends Escape, a bracket or an O, and a letter.
static void handle_keys(struct top *top, const char *keys)
{
	struct top_view *view = &top->view;
	for (const char *at = keys; *at; at++) {
		bool is_sequence = at[0] == '\033' && (at[1] == '[' || at[1] == 'O');
		at += is_sequence ? 2 + strspn(at + 2, "0123456789;") : 0;
		if (is_sequence ? *at == 'A' : *at == 'k')
			view->steps--;
		else if (is_sequence ? *at == 'B' : *at == 'j')
			view->steps++;
		else if (!*at)
			break;
		else if (*at == '\n' || (*at == '\033' && view->shows_stack))
			view->shows_stack = !view->shows_stack;
		else if (!is_sequence && *at == 's')
			view->order = (view->order + 1) % TOP_ORDER_COUNT;
		else
			top->over |= !is_sequence && strchr("qQ\033", *at);
	}
	if (top->on_screen && !top->over)
		draw(top);
}

static void step(struct top *top, int signal_fd)
{
	for (struct sampler_event event; sampler_next_event(top->sampler, &event);) {
		if (event.kind == EVENT_WINDOW)
			profile_add_harms(top->harms, event.profile);
		if (event.kind == EVENT_WINDOW && !top->over)
			add_window(top, event.profile);
		else
			profile_free(event.profile);
		top->gone |= event.kind == EVENT_ALL_GONE;
		top->finished |= event.kind == EVENT_FINISHED;
	}
	struct pollfd fds[] = { { screen_key_fd(), POLLIN, 0 },
				{ sampler_event_fd(top->sampler), POLLIN, 0 },
				{ signal_fd, POLLIN, 0 } };
	if (!top->finished && poll(fds, ARRAY_SIZE(fds), SAMPLER_POLL_MS) == 0)
		top->stuck |= sampler_status(top->sampler).stuck;
	char keys[64] = "";
	if (fds[0].revents) {
		top->over |= read(fds[0].fd, keys, sizeof(keys) - 1) <= 0;
		handle_keys(top, keys);
	}
	for (struct signalfd_siginfo info; signals_next(signal_fd, &info);)
		handle_signal(top, (int)info.ssi_signo);
	struct screen_size size = screen_size();
	if (top->on_screen && (size.rows != top->drawn.rows || size.columns != top->drawn.columns))
		draw(top);
}

static void watch(struct top *top, int signal_fd)
{
	int64_t end_ns = time_after(
		now_ns(), top->settings->duration_ns >= 0 ? top->settings->duration_ns : FOREVER);
	top->on_screen = screen_enter();
	while (!top->over && !top->gone && !top->stuck && (now_ns() < end_ns || !top->count))
		step(top, signal_fd);
	screen_leave();
	top->on_screen = false;
	top->over = true;
	sampler_request_finish(top->sampler, false);
	while (!top->finished && !top->stuck)
		step(top, -1);
}

int top_main(const struct settings *settings)
{
	struct error err;
	scoped(sampler_config_fini) struct sampler_config config;
	int status = live_prepare(settings, &config);
	if (status)
		return status;
	signals_block(NULL);
	scoped_fd signal_fd = signals_open();
	config.window_ns = SECOND;
	config.counter_rate_hz = 0;
	scoped_profile *harms = profile_new();
	struct top top = { .settings = settings,
			   .harms = harms,
			   .sampler = sampler_new(&config, &err) };
	struct journal journal;
	journal_init(&journal, -1);
	if (!top.sampler || !sampler_start(top.sampler, &journal, &err))
		return complain(&err, EXIT_FAILED);
	watch(&top, signal_fd);
	if (!top.stuck) {
		scoped_profile *last_window = journal_replay(&journal, 0);
		profile_add_harms(harms, last_window);
	}
	say_harms(harms);
	if (top.stuck) {
		say(SAMPLER_STUCK_MESSAGE);
		_exit(EXIT_FAILED);
	}
	if (top.gone && !settings->quiet)
		say("the process has ended");
	sampler_free(top.sampler);
	journal_fini(&journal);
	while (top.count)
		profile_free(top.windows[--top.count]);
	return 0;
}
