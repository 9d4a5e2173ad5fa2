# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0

AC_PREREQ([2.69])
AC_INIT([Spillway], [0.2.0], [], [spillway])
AC_CONFIG_SRCDIR([lib/ovs/spillway-hooks.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign no-dist-gzip dist-xz tar-ustar -Wall -Wno-portability])

dnl SPILLWAY_MISSING([WHAT], [PACKAGE])
dnl
dnl Notes that WHAT is absent, so that one run can name every package.
AC_DEFUN([SPILLWAY_MISSING],
  [missing="$missing
  $1: install the package $2"])

missing=
AC_PROG_CC
PKG_PROG_PKG_CONFIG
AC_PATH_PROG([PATCH], [patch])
test -n "$PATCH" || SPILLWAY_MISSING([patch], [patch])

AC_ARG_WITH([ovs-source],
  [AS_HELP_STRING([--with-ovs-source=PATH],
     [Open vSwitch source, as a tarball or a directory
      @<:@the distribution's, in /usr/src/openvswitch@:>@])],
  [OVS_SOURCE=$(readlink -f "$withval" || echo "$withval")],
  [OVS_SOURCE=/usr/src/openvswitch
   test -e $OVS_SOURCE/configure.ac || OVS_SOURCE=$OVS_SOURCE/openvswitch.tar.gz])
AC_MSG_CHECKING([for Open vSwitch source])
if test -e "$OVS_SOURCE"; then
    OVS_VERSION=$("$srcdir/build-aux/ovs-source" version "$OVS_SOURCE")
    AC_MSG_RESULT([${OVS_VERSION:-no}])
    if test -z "$OVS_VERSION"; then
        AC_MSG_ERROR([$OVS_SOURCE is not Open vSwitch source])
    fi
    if test -n "$PATCH"; then
        AC_MSG_CHECKING([whether the patches fit])
        if misfit=$("$srcdir/build-aux/ovs-source" try "$OVS_SOURCE" 2>&1); then
            AC_MSG_RESULT([yes])
        else
            AC_MSG_RESULT([no])
            AC_MSG_ERROR([$misfit])
        fi
    fi
    SPILLWAY_OVS_FEATURES
elif test -n "$with_ovs_source"; then
    AC_MSG_RESULT([no])
    AC_MSG_ERROR([$OVS_SOURCE does not exist])
else
    AC_MSG_RESULT([no])
    SPILLWAY_MISSING([Open vSwitch source], [openvswitch-source])
fi
AC_SUBST([OVS_SOURCE])
AC_SUBST([CONFIG_STATUS_DEPENDENCIES], [$OVS_SOURCE])
AC_ARG_VAR([OVS_CONFIGURE_FLAGS], [More arguments for Open vSwitch's configure])

PKG_CHECK_MODULES([DPDK], [libdpdk], [],
  [SPILLWAY_MISSING([DPDK], [libdpdk-dev])])
PKG_CHECK_MODULES([PCAP], [libpcap], [],
  [SPILLWAY_MISSING([libpcap], [libpcap-dev])])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [SPILLWAY_MISSING([zlib], [zlib1g-dev])])
PKG_CHECK_MODULES([CURSES], [ncurses], [],
  [SPILLWAY_MISSING([ncurses], [libncurses-dev])])
PKG_CHECK_MODULES([HTTPD], [libmicrohttpd >= 0.9.73], [],
  [SPILLWAY_MISSING([libmicrohttpd], [libmicrohttpd-dev])])
PKG_CHECK_EXISTS([numa], [], [SPILLWAY_MISSING([libnuma], [libnuma-dev])])
PKG_CHECK_EXISTS([openssl], [], [SPILLWAY_MISSING([OpenSSL], [libssl-dev])])
PKG_CHECK_EXISTS([libcap-ng], [],
  [SPILLWAY_MISSING([libcap-ng], [libcap-ng-dev])])
AC_CHECK_LIB([unbound], [ub_ctx_create], [:],
  [SPILLWAY_MISSING([libunbound], [libunbound-dev])])

dnl Distributions install modules for their own interpreter.
AC_PATH_PROG([PYTHON3], [python3], [], [/usr/bin$PATH_SEPARATOR$PATH])
test -n "$PYTHON3" || SPILLWAY_MISSING([Python 3], [python3])

AC_PATH_PROG([SPHINXBUILD], [sphinx-build], [], [/usr/bin$PATH_SEPARATOR$PATH])

if test -n "$missing"; then
    AC_MSG_ERROR([these are missing (./quickstart installs them):$missing])
fi

dnl OVN and the stock daemon are run, not linked, so a build can do without.
dnl ./quickstart unpacks them under build/runtime, where they start no service.
AC_ARG_WITH([runtime],
  [AS_HELP_STRING([--with-runtime=DIR],
     [root of unpacked OVN and stock Open vSwitch packages, searched before
      the system's @<:@build/runtime@:>@])],
  [runtime=$(readlink -f "$withval")], [runtime=$(pwd)/build/runtime])
AC_SUBST([RUNTIME], [$runtime])
ovn_path=$runtime/usr/bin$PATH_SEPARATOR$PATH
AC_PATH_PROG([OVN_NORTHD], [ovn-northd], [], [$ovn_path])
AC_PATH_PROG([OVN_CONTROLLER], [ovn-controller], [], [$ovn_path])
stock=usr/lib/openvswitch-switch-dpdk
AC_PATH_PROG([STOCK_VSWITCHD], [ovs-vswitchd-dpdk], [],
  [$runtime/$stock$PATH_SEPARATOR/$stock])
test -n "$OVN_NORTHD" || SPILLWAY_MISSING([ovn-northd], [ovn-central])
test -n "$OVN_CONTROLLER" || SPILLWAY_MISSING([ovn-controller], [ovn-host])
test -n "$STOCK_VSWITCHD" ||
  SPILLWAY_MISSING([stock ovs-vswitchd], [openvswitch-switch-dpdk])

AC_ARG_ENABLE([Werror],
  [AS_HELP_STRING([--enable-Werror],
     [make warnings in Spillway's own files errors])],
  [test "$enableval" = no || WERROR=-Werror])
AC_SUBST([WERROR])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

if test -n "$missing"; then
    AC_MSG_WARN([the demo, the benchmark and the tests also need:$missing])
fi
