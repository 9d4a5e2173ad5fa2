# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0

# Tests that replay captures add any that are here to those that they generate.
CAPTURES ?= $(abs_srcdir)/../shared/captures

$(B)/testsuite: $(wildcard $(srcdir)/tests/*.at) Makefile
	@printf 'm4_define([AT_PACKAGE_%s], [%s])\n' NAME '$(PACKAGE_NAME)' \
	    TARNAME '$(PACKAGE_TARNAME)' VERSION '$(VERSION)' \
	    STRING '$(PACKAGE_STRING)' BUGREPORT '' URL '' > $(B)/package.m4
	@autom4te --language=autotest -I $(B) -I $(srcdir) -o $@ \
	    $(srcdir)/tests/testsuite.at

# With EMULATOR, the tests run each program through that.
test_bin = $(if $(EMULATOR),emulated,bin)
emulate = mkdir -p $(B)/emulated && cp $(B)/bin/paths.json $(B)/emulated && \
    for program in $(abs_builddir)/$(B)/bin/ovs* \
        $(abs_builddir)/$(B)/ovs/spillway/test-spillway; do \
        wrapper=$(B)/emulated/$$(basename $$program); \
        printf '\043!/bin/sh\nexec $(EMULATOR) %s "$$@"\n' $$program \
            > $$wrapper && chmod +x $$wrapper || exit; \
    done

in_test_environment = cd $(B) && \
    PATH="$$PWD/$(test_bin):$$PWD/ovs/spillway:$$PATH:$$PWD/k8s/bin" \
    SPILLWAY_BIN="$$PWD/$(test_bin)" \
    SOURCE='$(abs_srcdir)' PYTHON3='$(PYTHON3)' \
    PYTHONPATH='$(abs_srcdir)/utilities:$(abs_srcdir)/tests' \
    CAPTURES='$(abspath $(CAPTURES))'

check-local: all $(B)/testsuite
	+@$(OVS_MAKE) spillway-unit-tests
	@$(if $(EMULATOR),$(emulate))
	@$(in_test_environment) $(SHELL) ./testsuite -j3 $(TESTSUITEFLAGS)

SOAK_MINUTES = 30
soak: all
	@$(in_test_environment) $(PYTHON3) -B -m scenarios soak run \
	    $(SOAK_MINUTES) $(SEED)

scenario: all
	@$(if $(EMULATOR),$(emulate))
	@$(in_test_environment) $(PYTHON3) -B -m scenarios $(SCENARIO)

# Some of the suite's tests, at sizes that take minutes.
check-large: all
	@$(in_test_environment) $(PYTHON3) -B -m scenarios reconfigure \
	    random_changes 500
	@$(in_test_environment) sh -ec 'for n in 2 4 8; do \
	    $(PYTHON3) -B -m scenarios next_hops link_fails $$n 10000 on; \
	    $(PYTHON3) -B -m scenarios next_hops edits $$n on 10000; done'

check-pmds: all $(B)/testsuite
	@$(in_test_environment) PMDS=8 $(SHELL) ./testsuite -k differential \
	    $(TESTSUITEFLAGS)

# Each test of a correction must fail on a stock daemon that has the fault.
check-stock: all $(B)/testsuite
	@$(in_test_environment) STOCK=yes $(SHELL) ./testsuite -j3 -k fix \
	    2> /dev/null | grep ' fix - ' | sed 's/FAILED.*/fails on stock/'

FAULT_ROUNDS = 3
faults: all
	@$(in_test_environment) $(PYTHON3) -B -m scenarios faults table \
	    $(FAULT_ROUNDS)

# Open vSwitch's own suite.  FASTPATH=verify forces that mode on throughout.
check-ovs: all
	+@$(OVS_MAKE) all
	+@$(srcdir)/build-aux/in-netns env \
	    $(if $(FASTPATH),SPILLWAY_ECMP_FASTPATH=$(FASTPATH)) \
	    $(OVS_MAKE) check TESTSUITEFLAGS='$(TESTSUITEFLAGS)'

# Open vSwitch's tests with Linux's own traffic.  STOCK=yes runs them on the
# distribution's daemon.
check-system: all
	+@$(OVS_MAKE) all ../ovs-source/tests/system-userspace-testsuite
	@$(srcdir)/build-aux/in-netns $(PYTHON3) \
	    $(srcdir)/build-aux/system-suite.py --build=$(B) \
	    $(if $(filter yes,$(STOCK)),--stock='$(STOCK_VSWITCHD)') \
	    $(TESTSUITEFLAGS)

# The fuzzers share the time.  Another thread frees the tracker's memory, so
# only its exit can tell a leak.
FUZZ_SECONDS = 60
fuzz_time = -max_total_time=$$((($(FUZZ_SECONDS) + 2) / 3))
fuzz: all
	+@$(OVS_MAKE) spillway-fuzzers
	@mkdir -p $(addprefix $(B)/fuzz-corpus/,parser tracker stream)
	cd $(B) && ovs/spillway/fuzz-parser $(fuzz_time) fuzz-corpus/parser
	cd $(B) && ovs/spillway/fuzz-tracker $(fuzz_time) -detect_leaks=0 \
	    -max_len=2048 fuzz-corpus/tracker
	cd $(B) && ovs/spillway/fuzz-stream $(fuzz_time) -detect_leaks=0 \
	    -max_len=2048 -len_control=0 fuzz-corpus/stream

EXTRA_DIST += tests/tsan.supp tests/ubsan.supp

# Our suite or the soak, on a second build that has ASan and UBSan throughout.
# SLOWDOWN shortens the pipelines that tests make slow on purpose, and raises
# the ceilings on loss.  BLOAT raises those on memory.
SANITIZE = -fsanitize=address,undefined -fno-sanitize=alignment
check-sanitize soak-sanitize:
	@mkdir -p $(B)/sanitize
	@cd $(srcdir) && cp -au Makefile.am Makefile.in aclocal.m4 build-aux \
	    configure configure.ac debian Documentation k8s lib m4 patches tests \
	    utilities vswitchd \
	    $(abs_builddir)/$(B)/sanitize
	@cd $(B)/sanitize && { test -e Makefile || ./configure --quiet \
	    --with-ovs-source='$(OVS_SOURCE)' --with-runtime='$(RUNTIME)' \
	    CFLAGS='-g -O1 $(SANITIZE)'; }
	+@SLOWDOWN=8 BLOAT=4 PATH="$$PATH:$(abs_builddir)/$(B)/k8s/bin" \
	    ASAN_OPTIONS="verify_asan_link_order=0:$$ASAN_OPTIONS" \
	    UBSAN_OPTIONS='print_stacktrace=1:suppressions=$(abs_srcdir)/tests/ubsan.supp' \
	    TSAN_OPTIONS='suppressions=$(abs_srcdir)/tests/tsan.supp' \
	    $(MAKE) -C $(B)/sanitize $(@:-sanitize=) \
	    CAPTURES='$(abspath $(CAPTURES))'

# Each of these works in Debian roots of its own, under build/roots.
platform_checks = check-arm64 check-igb check-instructions check-k8s \
    check-package check-upgrade
$(platform_checks):
	CAPTURES='$(abspath $(CAPTURES))' $(srcdir)/tests/platforms/$(@:check-%=%)

# The package of this revision is upgraded to that of HEAD.
EARLIER = 658913f
check-systemd:
	$(srcdir)/tests/platforms/systemd '$(EARLIER)' HEAD

check-debian13 check-testing:
	CAPTURES='$(abspath $(CAPTURES))' \
	    SUITE=$(if $(findstring testing,$@),testing,trixie) \
	    $(srcdir)/tests/platforms/base check

soak-debian13:
	$(srcdir)/build-aux/in-root dev sh -ec '/src/tests/platforms/copy-source; \
	    cd /w; ./quickstart build; \
	    make -s soak SOAK_MINUTES=$(SOAK_MINUTES) SEED=$(SEED)'

.PHONY: $(platform_checks) check-debian13 check-large check-ovs \
    check-pmds check-sanitize check-stock check-system check-systemd \
    check-testing faults fuzz scenario soak soak-debian13 soak-sanitize
