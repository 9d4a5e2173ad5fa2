# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# make install, uninstall, dist and deb.

EXTRA_DIST = .ci .clang-tidy .containerignore Containerfile Documentation \
    LICENSE NEWS README.md boot.sh build-aux debian k8s lib m4 patches \
    quickstart tests utilities vswitchd

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +

# The daemon is not put on the PATH.  It is for update-alternatives.
private = $(prefix)/lib/$(PACKAGE)
completions = $(datadir)/bash-completion/completions

.PHONY: man
man:
	$(SPHINXBUILD) -q -W -b man -d $(B)/docs/doctrees \
	    $(srcdir)/Documentation $(B)/docs/man

install-exec-local: all
	$(MKDIR_P) $(DESTDIR)$(bindir) $(DESTDIR)$(private)
	$(INSTALL_PROGRAM) $(B)/bin/ovs-spillway $(DESTDIR)$(bindir)
	$(INSTALL_PROGRAM) $(B)/bin/ovs-vswitchd $(B)/bin/ovs-spillway-gen \
	    $(B)/bin/spillway-nic.so $(DESTDIR)$(private)
	$(print_paths) /usr/bin/ovn-northd /usr/bin/ovn-controller \
	    /usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk \
	    /usr/share/openvswitch/vswitch.ovsschema \
	    > $(DESTDIR)$(private)/paths.json
	$(call launcher,bench,$(DESTDIR)$(bindir),$(private) $(pkgdatadir))
	$(call launcher,node,$(DESTDIR)$(bindir),$(private) $(pkgdatadir))
	$(call launcher,demo,$(DESTDIR)$(private),$(private) $(pkgdatadir))

install-data-local: $(if $(SPHINXBUILD),man)
	$(MKDIR_P) $(DESTDIR)$(completions)
	for package in spillway_node spillway_bench spillway_rig \
	    spillway_rig/deployments; do \
	    $(INSTALL_DATA) -D -t $(DESTDIR)$(pkgdatadir)/$$package \
	        $(srcdir)/utilities/$$package/*.py || exit; \
	done
	$(INSTALL_DATA) $(srcdir)/utilities/ovs-spillway/alerts.yml \
	    $(DESTDIR)$(pkgdatadir)
	$(INSTALL_DATA) $(srcdir)/utilities/ovs-spillway/completion.bash \
	    $(DESTDIR)$(completions)/ovs-spillway
	$(if $(SPHINXBUILD),,@echo "No manual pages: install python3-sphinx.")
	for page in $(B)/docs/man/*.[78]; do \
	    test ! -e $$page || $(INSTALL_DATA) -D -t \
	        $(DESTDIR)$(mandir)/man$${page##*.} $$page || exit; \
	done

uninstall-local:
	rm -rf $(DESTDIR)$(private) $(DESTDIR)$(pkgdatadir)
	rm -f $(addprefix $(DESTDIR)$(bindir)/ovs-spillway,-bench -node) \
	    $(DESTDIR)$(bindir)/ovs-spillway $(DESTDIR)$(completions)/ovs-spillway \
	    $(DESTDIR)$(mandir)/man7/spillway.7 \
	    $(DESTDIR)$(mandir)/man8/ovs-spillway*.8

# Builds from the tarball, so that it proves that too.
.PHONY: deb
deb: dist
	rm -rf $(B)/deb && $(MKDIR_P) $(B)/deb
	tar -xf $(distdir).tar.xz -C $(B)/deb
	cd $(B)/deb/$(distdir) && env -u MAKEFLAGS -u MAKELEVEL \
	    dpkg-buildpackage -b -us -uc
	@ls $(B)/deb/*.deb
