# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# Open vSwitch is unpacked and patched in build/ovs-source and built in
# build/ovs, where build-aux/spillway.mk adds our files.  build/bin links to
# the programs.

B = build
# With their directories, so that removing a patch counts as a change.
PATCHES = $(wildcard $(srcdir)/patches/* $(srcdir)/patches/*/*.patch)
OVS_MAKE = $(MAKE) --no-print-directory -C $(B)/ovs

bench_module = spillway_bench
demo_module = spillway_bench.demo
node_module = spillway_node

# $(call launcher,COMMAND,DIRECTORY,PROGRAMS PYTHON-MODULES)
launcher = rm -f $(2)/ovs-spillway-$(1) && \
    sed -e 's|@''PYTHON3@|$(PYTHON3)|; s|@''MODULE@|$($(1)_module)|' \
    -e 's|@''BIN@|$(word 1,$(3))|; s|@''PATH@|$(word 2,$(3))|' \
    $(srcdir)/utilities/launcher.in > $(2)/ovs-spillway-$(1) && \
    chmod 755 $(2)/ovs-spillway-$(1)
BUILT_PATHS = $(abs_builddir)/$(B)/bin $(abs_srcdir)/utilities

all-local: $(B)/ovs/GNUmakefile $(B)/ovs/ovs-features.h $(B)/bin/paths.json
	+@$(OVS_MAKE) -s spillway-headers
	+@$(OVS_MAKE) spillway-programs
	@for program in vswitchd/ovs-vswitchd ovsdb/ovsdb-server ovsdb/ovsdb-tool \
	    utilities/ovs-appctl utilities/ovs-ofctl utilities/ovs-vsctl \
	    spillway/ovs-spillway spillway/ovs-spillway-gen \
	    spillway/spillway-nic.so; do \
	    ln -sf ../ovs/$$program $(B)/bin/ || exit; \
	done
	@$(call launcher,bench,$(B)/bin,$(BUILT_PATHS))
	@$(call launcher,demo,$(B)/bin,$(BUILT_PATHS))
	@$(call launcher,node,$(B)/bin,$(BUILT_PATHS))

$(B)/patched: $(PATCHES) $(OVS_SOURCE)
	@echo "  PATCH    $(OVS_SOURCE)"
	@$(srcdir)/build-aux/ovs-source prepare $(OVS_SOURCE) $(B)/ovs-source
	@touch $@

check-hooks:
	@test -n '$(OVS_GIT)' || { echo >&2 \
	    'usage: make check-hooks OVS_GIT=DIR, a clone of Open vSwitch'; exit 2; }
	@$(srcdir)/build-aux/ovs-source try-tags '$(OVS_GIT)'
.PHONY: check-hooks

# Rewritten only when it changes, because that rebuilds everything.
$(B)/ovs-options: config.status
	@mkdir -p $(B)
	@echo '$(OVS_SOURCE) $(CC) $(CFLAGS) $(LDFLAGS) $(OVS_CONFIGURE_FLAGS)$(CPPFLAGS)' \
	    > $@.new
	@cmp -s $@.new $@ || { rm -rf $(B)/ovs $(B)/ovs-source $(B)/patched; \
	    cp $@.new $@; }
	@rm $@.new
$(B)/patched: $(B)/ovs-options

# The directories are the distribution's, so that the daemon is a drop-in.
# Open vSwitch's linters and manual are left out.
$(B)/ovs/Makefile: $(B)/ovs-options | $(B)/patched
	@echo "  CONFIG   Open vSwitch (log in $(B)/ovs/configure.log)"
	@mkdir -p $(B)/ovs
	@cd $(B)/ovs && ../ovs-source/configure --enable-silent-rules \
	    --prefix=/usr --sysconfdir=/etc --localstatedir=/var \
	    --with-dpdk=shared --enable-ssl --enable-libcapng \
	    ovs_cv_flake8=no ovs_cv_groff=no ovs_cv_dot=no SPHINXBUILD=none \
	    $(host_alias:%=--host=%) CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' \
	    CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)' \
	    PYTHON3='$(PYTHON3)' $(OVS_CONFIGURE_FLAGS) > configure.log 2>&1 \
	    || { tail configure.log; exit 1; }

$(B)/ovs/GNUmakefile: $(B)/ovs/Makefile $(B)/patched Makefile
	@printf '%s\n' 'SPILLWAY = $(abs_srcdir)' \
	    'SPILLWAY_VERSION = $(VERSION)' 'SPILLWAY_WERROR = $(WERROR)' \
	    'SPILLWAY_PCAP_LIBS = $(PCAP_LIBS)' \
	    'SPILLWAY_TOOL_LIBS = $(CURSES_LIBS) $(HTTPD_LIBS)' \
	    'include $$(SPILLWAY)/build-aux/spillway.mk' > $@

# Rewritten only when it changes, because that rebuilds our files.
$(B)/ovs/ovs-features.h: Makefile | $(B)/ovs/Makefile
	@printf '#define %s %s\n' $(subst =, ,$(OVS_FEATURES)) > $@.new
	@cmp -s $@.new $@ || cp $@.new $@
	@rm $@.new

# Tells the demo, the benchmark and the tests where other programs are.
print_paths = printf '{"ovn-northd": "%s",\n "ovn-controller": "%s",\n\
"stock": "%s",\n "schema": "%s"}\n'
$(B)/bin/paths.json: Makefile
	@mkdir -p $(@D)
	@$(print_paths) '$(OVN_NORTHD)' '$(OVN_CONTROLLER)' '$(STOCK_VSWITCHD)' \
	    '$(abs_builddir)/$(B)/ovs-source/vswitchd/vswitch.ovsschema' > $@

# The manual's figures.  VPP is the path of that program.
performance_tool = SPILLWAY_BIN='$(abs_builddir)/$(B)/bin' \
    PYTHONPATH='$(abs_srcdir)/utilities:$(abs_srcdir)/build-aux' \
    $(PYTHON3) -B -m performance
performance: all
	@$(performance_tool) measure --hugepages --vpp='$(VPP)'
	@$(performance_tool) write
performance-page:
	@$(performance_tool) write
.PHONY: performance performance-page

# What was downloaded stays.
clean-local:
	rm -rf $(filter-out $(B)/runtime $(B)/k8s $(B)/roots,$(wildcard $(B)/*))

include build-aux/install.mk
include tests/automake.mk
