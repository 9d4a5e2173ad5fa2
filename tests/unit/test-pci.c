/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "util.h"
#include "vswitchd/report/report.h"

void
test_pci(void)
{
    static const struct {
        const char *name;
        const char *domain;
    } cases[] = {
        { "0002:01:00.0", "0002" },
        { "0000:01:00.1_representor_0", "0000" },
        { "00af:3b:1f.7", "00af" },
        { "10000:01:00.0", "10000" },
        { "net_null0", NULL },
        { "eth_af_packet0", NULL },     /* Starts with a hex digit. */
        { "01:00.0", NULL },
        { "0000:01:00", NULL },
        { "00:11:22:33:44:55", NULL },
        { "", NULL },
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char *domain = report_pci_domain(cases[i].name);

        if (!nullable_string_is_equal(domain, cases[i].domain)) {
            ovs_fatal(0, "\"%s\" gives domain %s", cases[i].name,
                      domain ? domain : "null");
        }
        free(domain);
    }
}
