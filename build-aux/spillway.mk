# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# Extends the Makefile in Open vSwitch's build directory, so that our files get
# exactly its compiler flags.  That matters: the flags select the function in
# hash.h, and every file must hash alike.
#
# The top-level Makefile sets SPILLWAY (our source directory),
# SPILLWAY_VERSION, SPILLWAY_WERROR, SPILLWAY_PCAP_LIBS and SPILLWAY_TOOL_LIBS.

include Makefile

spillway_flags = -I$(SPILLWAY) -DSPILLWAY_VERSION='"$(SPILLWAY_VERSION)"' \
    $(SPILLWAY_WERROR)
AM_CPPFLAGS += -I$(SPILLWAY)/lib
LIBS += -lz $(SPILLWAY_PCAP_LIBS)

# $(call spillway_objects,PATTERNS)
spillway_objects = $(patsubst $(SPILLWAY)/%.c,spillway/%.lo,\
    $(wildcard $(addprefix $(SPILLWAY)/,$(1))))

spillway/%.lo: $(SPILLWAY)/%.c | $(BUILT_SOURCES)
	@mkdir -p $(@D)
	@echo "  CC       $*.c"
	@$(LTCOMPILE) $(spillway_flags) -MT $@ -MMD -MP -c -o $@ $<
-include $(shell find spillway -name '*.d' 2> /dev/null)

# The fast path's pipeline is compiled again for each variant of the CPU, among
# which lib/fastpath/run.c chooses.
#
# A variant must not tell hash.h of a CRC instruction that the rest of the
# build lacks.  On arm64 it can go without.  AVX2 implies SSE4.2, whose macro
# GCC restores in <immintrin.h>, so there hash.h must come first.
spillway_macros := $(shell $(COMPILE) -dM -E - < /dev/null)
ifeq ($(filter __SSE4_2__ __ARM_FEATURE_CRC32,$(spillway_macros)),)
spillway_nocrc = +nocrc
spillway_murmur = -U__SSE4_2__ -include config.h -include hash.h \
    -DFASTPATH_STOCK_IS_MURMUR=true
endif

# $(call spillway_variant,NAME,ARCHITECTURE-MACRO,FLAGS)
define spillway_variant
spillway/%-$(1).lo: $$(SPILLWAY)/%.c | $$(BUILT_SOURCES)
	@mkdir -p $$(@D)
	@echo "  CC       $$*.c ($(1))"
	@$$(LTCOMPILE) $$(spillway_flags) -DFASTPATH_VARIANT=$(1) $(3) \
	    $$(spillway_murmur) -MT $$@ -MMD -MP -c -o $$@ $$<
spillway_variants += $(if $(filter $(2),$(spillway_macros)),\
    $(patsubst %.lo,%-$(1).lo,$(call spillway_objects,\
        lib/fastpath/pipeline.c lib/fastpath/steps/*.c)))
endef
$(eval $(call spillway_variant,avx2,__x86_64__,\
    -mavx2 -mbmi -mbmi2 -mmovbe -mprfchw))
$(eval $(call spillway_variant,neoverse,__aarch64__,\
    -march=armv8.1-a$(spillway_nocrc) -mtune=neoverse-n1))

# The hooks are in libopenvswitch, so what they call goes there too.  Our
# connection tracker takes the place of Open vSwitch's.
spillway_library := $(spillway_variants) \
    $(call spillway_objects,lib/*.c lib/*/*.c lib/*/*/*.c \
    vswitchd/*.c vswitchd/*/*.c)
lib_libopenvswitch_la_OBJECTS := $(spillway_library) \
    $(filter-out lib/conntrack%,$(lib_libopenvswitch_la_OBJECTS))
lib/libopenvswitch.la: $(spillway_library)

# $(call spillway_program,NAME,PATTERNS,LIBS,OVS-LIBRARIES)
define spillway_program
spillway/$(1): $(call spillway_objects,$(2)) $(4) lib/libopenvswitch.la
	@echo "  CCLD     $(1)"
	@$$(LINK) $$^ $$(LIBS) $$(DPDK_vswitchd_LDFLAGS) $(3)
spillway-programs: spillway/$(1)
endef
$(eval $(call spillway_program,ovs-spillway-gen,\
    utilities/gen/*.c utilities/nic/*.c))
$(eval $(call spillway_program,ovs-spillway,utilities/ovs-spillway/*.c,\
    $(SPILLWAY_TOOL_LIBS),ovsdb/libovsdb.la))

# A stock daemon preloads this too, so it has no sanitizer.
spillway/spillway-nic.so: $(wildcard $(SPILLWAY)/utilities/nic/*.h \
    $(SPILLWAY)/utilities/nic/driver/*) | $(BUILT_SOURCES)
	@mkdir -p $(@D)
	@echo "  CCLD     $(@F)"
	@$(filter-out -fsanitize=%,$(COMPILE) $(LDFLAGS)) $(spillway_flags) \
	    -fPIC -shared -o $@ $(filter %.c,$^) -Wl,--as-needed $(LIBS)
spillway-programs: spillway/spillway-nic.so

.PHONY: spillway-headers spillway-programs spillway-flags
spillway-headers: $(BUILT_SOURCES)
spillway-programs: vswitchd/ovs-vswitchd vswitchd/vswitch.ovsschema \
    ovsdb/ovsdb-server ovsdb/ovsdb-tool utilities/ovs-appctl \
    utilities/ovs-ofctl utilities/ovs-vsctl

# For clang-tidy.
spillway-flags:
	@echo $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS) $(OVS_CFLAGS) \
	    -I$(SPILLWAY)

-include $(SPILLWAY)/tests/unit.mk
