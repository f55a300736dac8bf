# make            build/psamp; installs nothing
# make demo       a deadlock diagnosed and a real program profiled
# make test       unit and end-to-end tests
# make install    under PREFIX; also uninstall, deb and dist: see docs/install.md
# make lint, thorough, bench, fuzz, soak, clean: see CONTRIBUTING.md

PREFIX ?= /usr/local
BUILD ?= build
ROCM_PATH ?= /opt/rocm
CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
JOBS := $(shell nproc)
TEST_JOBS ?= $(if $(filter 1,$(JOBS)),0,2)
VERSION := $(shell sed -n 's/.*define PSAMP_VERSION "\(.*\)"/\1/p' core/profile.h)
TREE = $(DESTDIR)$(PREFIX)
FOLDERS := cli core diagnose fixtures gpu instrument report sampler symbolize tests

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wmissing-prototypes -Wno-unused-parameter
LANGUAGE := -std=gnu17 -D_GNU_SOURCE -I. -I$(BUILD)/generated -idirafter $(ROCM_PATH)/include
ALL_CFLAGS := $(LANGUAGE) $(WARNINGS) -pthread $(if $(WERROR),-Werror) $(CPPFLAGS) $(CFLAGS) \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
LIBRARIES := -ldw -lelf -lunwind-ptrace -lunwind-generic -lzip -lz -ldeflate -llzma -lzstd -llz4 -liberty -ljansson -lsqlite3 -lm -ldl

SOURCES := $(sort $(shell find cli core diagnose gpu instrument report sampler symbolize -name '*.c' \
	-not -path 'cli/*/*' -not -path 'gpu/*/*' -not -path 'instrument/stub/*' 2>/dev/null))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY_OBJECTS := $(filter-out $(BUILD)/cli/main.o,$(OBJECTS))
GENERATED := $(addprefix $(BUILD)/generated/,syscall_names.inc stub.inc flamegraph.js.inc flamegraph.css.inc \
	html/page.html.inc html/page.css.inc html/page.js.inc)
PAGE_SCRIPTS := report/formats/matcher.js $(patsubst %,report/formats/html/%.js, \
	data selection table graph flame timeline calls counters functions source processes ranks main)
EMBED = cat $^ | od -An -v -td1 | sed 's/-\?[0-9][0-9]*/&,/g' > $@
SHIM := $(if $(wildcard /usr/include/hsa/hsa.h $(ROCM_PATH)/include/hsa/hsa.h),$(BUILD)/libpsamp-shim.so)
LAYER := $(if $(wildcard /usr/include/CL/cl_layer.h $(ROCM_PATH)/include/CL/cl_layer.h),$(BUILD)/libpsamp-opencl.so)
MANUALS := $(addprefix $(BUILD)/psamp.,1 bash zsh fish)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
DRIVERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/drivers/*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))

.PHONY: all install uninstall deb dist clean demo test test-gpu test-clean check check-memory check-threads thorough \
	unit-tests fuzzers fuzz lint format bench soak
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/psamp $(SHIM) $(LAYER) $(MANUALS)
ifeq ($(SHIM),)
	@echo "Built without the GPU shim, for want of hsa/hsa.h (libhsa-runtime-dev, or set ROCM_PATH)."
endif
ifeq ($(LAYER),)
	@echo "Built without --api opencl, for want of CL/cl_layer.h (opencl-c-headers)."
endif

# These go into other programs, so they are never sanitized, and need only what glibc and musl both have.
LINK_GUEST = $(CC) $(LANGUAGE) $(WARNINGS) $(if $(WERROR),-Werror) $(CPPFLAGS) $(filter-out -fsanitize%,$(CFLAGS)) \
	-U_FORTIFY_SOURCE -pthread -fPIC -fvisibility=hidden -ftls-model=initial-exec -shared $(LDFLAGS) \
	-Wl,-z,defs,-z,nodelete,--as-needed
LINK_SHIM = $(LINK_GUEST) $(wildcard gpu/shim/*.c)
LINK_LAYER = $(LINK_GUEST) $(wildcard gpu/opencl/*.c) gpu/shim/channel.c gpu/shim/stacks.c

$(BUILD)/libpsamp-shim.so: $(wildcard gpu/shim/*.[ch])
	@mkdir -p $(@D)
	$(LINK_SHIM) -o $@

$(BUILD)/libpsamp-opencl.so: $(wildcard gpu/opencl/*.[ch] gpu/shim/*.[ch])
	@mkdir -p $(@D)
	$(LINK_LAYER) -o $@

# The stub is copied into other programs as bytes, so it takes none of the user's flags.
$(BUILD)/stub.bin: $(wildcard instrument/stub/*) symbolize/x86_64/region.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(if $(WERROR),-Werror) -O2 -fPIE -ffreestanding -fno-stack-protector \
		-fno-strict-aliasing -fno-jump-tables -fno-asynchronous-unwind-tables -fcf-protection=none \
		-mgeneral-regs-only -nostdlib -static -Wl,--build-id=none,-T,instrument/stub/stub.ld \
		-o $(BUILD)/stub.elf $(filter %.c,$^)
	$(OBJCOPY) -O binary -j .text $(BUILD)/stub.elf $@

$(BUILD)/generated/stub.inc: $(BUILD)/stub.bin
	@mkdir -p $(@D)
	$(EMBED)

$(BUILD)/psamp: $(OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/generated/syscall_names.inc:
	@mkdir -p $(@D)
	echo '#include <asm/unistd.h>' | $(CC) -E -dM - | \
		sed -n 's/^#define __NR_\([a-z0-9_]*\) \([0-9]*\)$$/[\2] = "\1",/p' > $@

$(BUILD)/generated/%.inc: report/formats/%
	@mkdir -p $(@D)
	$(EMBED)

$(BUILD)/generated/flamegraph.js.inc: report/formats/matcher.js report/formats/flamegraph.js
	@mkdir -p $(@D)
	$(EMBED)

$(BUILD)/generated/html/page.js.inc: $(PAGE_SCRIPTS)
	@mkdir -p $(@D)
	$(EMBED)

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) -lcmocka

$(BUILD)/tests/drivers/%: $(BUILD)/tests/drivers/%.o $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/tests/fuzz/%: $(BUILD)/tests/fuzz/%.o $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LIBRARIES)

-include $(wildcard $(BUILD)/cli/manual/*.d) $(OBJECTS:.o=.d) $(UNIT_TESTS:=.d) $(DRIVERS:=.d) $(FUZZERS:=.d)

$(BUILD)/manual: $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/manual/*.c)) $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(MANUALS): $(BUILD)/manual
	$< $(@F) > $@

install: all
	install -D -m 755 $(BUILD)/psamp "$(TREE)/bin/psamp"
	$(if $(SHIM)$(LAYER),install -D -m 644 -t "$(TREE)/lib/psamp" $(SHIM) $(LAYER))
	install -D -m 644 $(BUILD)/psamp.1 "$(TREE)/share/man/man1/psamp.1"
	install -D -m 644 $(BUILD)/psamp.bash "$(TREE)/share/bash-completion/completions/psamp"
	install -D -m 644 $(BUILD)/psamp.zsh "$(TREE)/share/zsh/site-functions/_psamp"
	install -D -m 644 $(BUILD)/psamp.fish "$(TREE)/share/fish/vendor_completions.d/psamp.fish"
	install -D -m 644 -t "$(TREE)/share/doc/psamp" LICENSE README.md CHANGELOG.md CONTRIBUTING.md
	install -D -m 644 -t "$(TREE)/share/doc/psamp/docs" docs/*.md docs/*.svg

uninstall:
	rm -rf "$(TREE)/lib/psamp" "$(TREE)/share/doc/psamp"
	rm -f "$(TREE)/bin/psamp" "$(TREE)/share/man/man1/psamp.1" \
		"$(TREE)/share/bash-completion/completions/psamp" "$(TREE)/share/zsh/site-functions/_psamp" \
		"$(TREE)/share/fish/vendor_completions.d/psamp.fish"

deb: all
	@tests/install-packages.sh build deb
	rm -rf $(BUILD)/deb
	$(MAKE) -s install DESTDIR=$(BUILD)/deb PREFIX=/usr
	cli/package/deb.sh $(BUILD)/deb $(VERSION) $(BUILD)/psamp_$(VERSION)_amd64.deb

TAR := tar --owner=0 --group=0 --sort=name --exclude=__pycache__ -cz
FOR_OLD_GLIBC := -s -include cli/package/old_glibc.h -Wl,--no-as-needed -l:libpthread.so.0
BUNDLE := psamp-$(VERSION)-linux-x86_64

dist: all
	$(TAR) -f $(BUILD)/psamp-$(VERSION).tar.gz --transform 's,^,psamp-$(VERSION)/,' GNUmakefile LICENSE *.md \
		setup.cfg .ci .clang-format .clang-tidy .eslintrc.json .gitignore $(FOLDERS) docs
	rm -rf $(BUILD)/$(BUNDLE)
	$(MAKE) -s install DESTDIR=$(BUILD)/$(BUNDLE) PREFIX=
	$(if $(SHIM),$(LINK_SHIM) $(FOR_OLD_GLIBC) -o $(BUILD)/$(BUNDLE)/lib/psamp/libpsamp-shim.so)
	$(if $(LAYER),$(LINK_LAYER) $(FOR_OLD_GLIBC) -o $(BUILD)/$(BUNDLE)/lib/psamp/libpsamp-opencl.so)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -static -o $(BUILD)/launcher cli/package/launcher.c
	cli/package/bundle.sh $(BUILD)/$(BUNDLE) $(BUILD)/launcher
	$(TAR) -f $(BUILD)/$(BUNDLE).tar.gz -C $(BUILD) $(BUNDLE)

clean:
	rm -rf $(BUILD)

demo:
	@tests/install-packages.sh build demo
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@tests/demo.sh $(BUILD)

test:
	@tests/install-packages.sh build test
	@$(MAKE) --no-print-directory check

unit-tests: $(UNIT_TESTS) $(DRIVERS)
fuzzers: $(FUZZERS)

# The tests alone, with whatever is installed.
check:
	@$(MAKE) --no-print-directory -s -j$(JOBS) all unit-tests
	@for test in $(UNIT_TESTS); do $$test || exit; done
	PSAMP=$(abspath $(BUILD))/psamp $(PYTHON) -m pytest -n $(TEST_JOBS) $(PYTEST_FLAGS)

SANITIZED = $(MAKE) --no-print-directory check WERROR=1 CFLAGS="-O1 -g"

check-memory:
	@$(SANITIZED) BUILD=$(BUILD)/sanitized SANITIZE=address,undefined

check-threads:
	@$(SANITIZED) BUILD=$(BUILD)/threads SANITIZE=thread UNIT_TESTS= DRIVERS= PYTEST_FLAGS="-m threads"

# What takes too long for CI.
thorough:
	@tests/install-packages.sh build test optional lint
	@tests/install-tools.sh
	@$(MAKE) --no-print-directory check PYTEST_FLAGS="-m long"
	@$(MAKE) --no-print-directory check-memory PYTEST_FLAGS="-m 'not (long or soak or unsanitized)'"
	@$(MAKE) --no-print-directory lint ANALYZER_STEPS=225000
	@$(MAKE) --no-print-directory fuzz

FUZZ_SECONDS ?= 20
fuzz:
	@tests/install-packages.sh build test lint
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@$(MAKE) --no-print-directory -s -j$(JOBS) fuzzers BUILD=$(BUILD)/fuzz CC=clang \
		SANITIZE=address,undefined CFLAGS="-O1 -g -fsanitize=fuzzer-no-link"
	tests/fuzz/run.sh $(BUILD) $(FUZZ_SECONDS)

bench:
	@tests/install-packages.sh build test optional
	-@tests/install-tools.sh
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	PSAMP=$(abspath $(BUILD))/psamp $(PYTHON) -m tests.bench $(BENCH)

# The tests of the GPU parts, on a real one in place of the simulator.
test-gpu:
	@test -r /dev/kfd -a -w /dev/kfd || { echo "This needs an AMD GPU, and the right to open /dev/kfd." >&2; exit 1; }
	@PSAMP_TEST_REAL_GPU=1 GPU_ARCHITECTURE=$${GPU_ARCHITECTURE:-$$(rocminfo | grep -om1 'gfx[0-9a-f]*')} \
		$(MAKE) --no-print-directory check TEST_JOBS=0 PYTEST_FLAGS="-m gpu"

DEBIAN_SUITES ?= bookworm trixie
test-clean:
	@tests/install-packages.sh build optional
	@$(MAKE) --no-print-directory -s -j$(JOBS) deb dist
	for suite in $(DEBIAN_SUITES); do tests/clean-root.sh $(BUILD) $$suite || exit; done

soak:
	@tests/install-packages.sh build test optional
	@$(MAKE) --no-print-directory check PYTEST_FLAGS="-m soak $(PYTEST_FLAGS)"

C_FILES = $(shell find $(FOLDERS) -name '*.[ch]' -o -name '*.cpp')

# How far clang-tidy follows the paths of one function. Its own limit, 225000, takes several times as long.
ANALYZER_STEPS ?= 40000

lint: $(GENERATED)
	@tests/install-packages.sh build test lint
	@tests/lint.sh "$(LANGUAGE) -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_STEPS) \
		-Ifixtures -Ifixtures/gpu $$($(PYTHON)-config --includes) $$(mpicc.openmpi --showme:compile)" $(C_FILES)

format:
	clang-format -i $(C_FILES)
	$(PYTHON) -m black -q -l 100 tests symbolize
