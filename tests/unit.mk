# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# The unit tests and the fuzzers, for build-aux/spillway.mk.  Each compiles its
# own copy of the files under test, with sanitizers.  Those objects come first
# in the link, so the library supplies only the rest.

FUZZ_CC ?= clang

unit_shared = lib/backlog/lane.c lib/fastpath/compile/action.c \
    lib/fastpath/compile/dp-hash.c \
    lib/fastpath/compile/key.c tests/unit/actions.c tests/unit/check.c \
    tests/unit/differential.c
unit_tracker = tests/unit/tracking.c \
    $(patsubst $(SPILLWAY)/%,%,$(wildcard $(SPILLWAY)/lib/conntrack/*.c))
unit_test_sources = $(unit_shared) $(unit_tracker) \
    lib/backlog/pool.c lib/backlog/ring.c lib/fastpath/compile/trie.c \
    lib/nexthop/slots.c lib/nexthop/group.c vswitchd/report/report.c \
    tests/unit/frames.c tests/unit/mbufs.c \
    $(patsubst $(SPILLWAY)/%,%,$(wildcard $(SPILLWAY)/tests/unit/test-*.c))
unit_parser_sources = $(unit_shared) tests/unit/fuzz-parser.c
unit_tracker_sources = $(unit_tracker) lib/state/connections.c \
    tests/unit/check.c tests/unit/fuzz-tracker.c
unit_stream_sources = $(unit_tracker) lib/state/connections.c \
    $(addprefix lib/sync/,history.c link.c merge.c outlet.c receiver.c \
        zones.c) \
    tests/unit/check.c tests/unit/fuzz-stream.c

# AddressSanitizer cannot share a program with ThreadSanitizer.
unit_has_tsan = $(findstring thread,$(filter -fsanitize=%,$(CFLAGS)))
unit_sanitizers = -fsanitize=address,undefined
unit_test_flags = $(if $(unit_has_tsan),-fsanitize=undefined,\
    $(unit_sanitizers))

# The warning options were chosen for $(CC), which need not be Clang.
unit_fuzz_flags = $(unit_test_flags) -fsanitize=fuzzer \
    -Wno-unknown-warning-option

# $(call unit_kind,KIND,COMPILER)
define unit_kind
spillway/unit-$(1)/%.o: $$(SPILLWAY)/%.c $$(SPILLWAY)/tests/unit.mk \
    | $$(BUILT_SOURCES)
	@mkdir -p $$(@D)
	@echo "  CC       $$*.c ($(1))"
	@$(2) $$(DEFS) $$(DEFAULT_INCLUDES) $$(AM_CPPFLAGS) $$(CPPFLAGS) \
	    $$(AM_CFLAGS) $$(CFLAGS) $$(spillway_flags) $$(unit_$(1)_flags) \
	    -fno-sanitize-recover=all -MMD -MP -c -o $$@ $$<
endef
$(eval $(call unit_kind,test,$$(CC)))
$(eval $(call unit_kind,fuzz,$$(FUZZ_CC)))

# $(call unit_program,NAME,SOURCES,KIND,COMPILER)
define unit_program
spillway/$(1): $(2:%.c=spillway/unit-$(3)/%.o) lib/libopenvswitch.la
	@echo "  CCLD     $(1)"
	@$$(LIBTOOL) --silent --tag=CC --mode=link $(4) $$(CFLAGS) \
	    $$(unit_$(3)_flags) $$(AM_LDFLAGS) $$(LDFLAGS) -o $$@ $$^ \
	    $$(LIBS) $$(DPDK_vswitchd_LDFLAGS)
endef
$(eval $(call unit_program,test-spillway,$(unit_test_sources),test,$$(CC)))
$(foreach name,parser tracker stream,$(eval $(call \
    unit_program,fuzz-$(name),$(unit_$(name)_sources),fuzz,$$(FUZZ_CC))))

.PHONY: spillway-unit-tests spillway-fuzzers
spillway-unit-tests: spillway/test-spillway
spillway-fuzzers: spillway/fuzz-parser spillway/fuzz-tracker \
    spillway/fuzz-stream
