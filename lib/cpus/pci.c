/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "cpus/pci.h"

#include "cpus/sysfs.h"
#include "svec.h"
#include "util.h"

/* Returns 'file' of the first entry in the directory 'class' of a function, or
 * null.  The caller must free it. */
char *
pci_class_text(const char *address, const char *class, const char *file)
{
    struct svec names;
    char *text = NULL;

    sysfs_list(&names, PCI_DIR "/%s", address, class);
    if (names.n) {
        text = sysfs_text(PCI_DIR "/%s/%s/%s", address, class, names.names[0],
                          file);
    }
    svec_destroy(&names);
    return text;
}

/* Returns a name that is equal for the functions on one cable, which the
 * caller must free.
 *
 * A card that has several PCIe links shows each connector once on each, as
 * the same function number.  All its functions have one system image GUID. */
char *
pci_connector(const char *address)
{
    char *card = pci_class_text(address, "infiniband", "sys_image_guid");
    char *name = (card && !sysfs_exists(PCI_DIR "/physfn", address)
                  ? xasprintf("%s%s", card, address + strcspn(address, "."))
                  : xstrdup(address));

    free(card);
    return name;
}
