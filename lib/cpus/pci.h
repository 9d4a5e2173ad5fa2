/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CPUS_PCI_H
#define CPUS_PCI_H 1

/* PCI network functions, as sysfs shows them. */

#define PCI_DIR "sys/bus/pci/devices/%s"

char *pci_class_text(const char *address, const char *class, const char *file);
char *pci_connector(const char *address);

#endif /* cpus/pci.h */
