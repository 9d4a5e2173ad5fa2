/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The life of an inlined group, and its counters. */

#include <config.h>
#include "nexthop/inline.h"

#include "nexthop/map.h"
#include "nexthop/summary.h"
#include "ofproto/ofproto-dpif.h"

static size_t
n_members(const struct select_translation *t)
{
    return t->action ? 0 : t->buckets->n_buckets;
}

static void
set_rule(struct select_inline_member *member, struct rule_dpif *rule)
{
    if (member->rule != rule) {
        if (rule) {
            ofproto_rule_ref(&rule->up);
        }
        if (member->rule) {
            ofproto_rule_unref(&member->rule->up);
        }
        member->rule = rule;
    }
}

/* Frees 'list', which may be null. */
void
spillway_inline_destroy(struct select_inline *list)
{
    while (list) {
        struct select_inline *group = list;

        list = group->older;
        for (size_t i = 0; i < n_members(group->translation); i++) {
            set_rule(&group->members[i], NULL);
        }
        if (group->group) {
            ofproto_group_unref(&group->group->up);
        }
        select_action_destroy(group->action);
        select_translation_unref(group->translation);
        free(group);
    }
}

void
select_inline_retire(struct select_inline *list)
{
    if (list) {
        list->retired = true;
    }
}

/* Returns the bucket with 'id', which is most likely the 'i'th. */
static struct ofputil_bucket *
find_bucket(const struct select_summary *summary, uint32_t id, size_t i)
{
    while (summary->buckets[i]->bucket_id != id) {
        i = (i + 1) % summary->n_buckets;
    }
    return summary->buckets[i];
}

/* Has 'group' credit the OpenFlow group in 'query', and any rules there. */
static void
set_members(struct select_inline *group, const struct select_query *query)
{
    const uint32_t *ids = group->translation->map->bucket_ids;
    struct group_dpif *old = group->group;

    for (size_t i = 0; i < n_members(group->translation); i++) {
        struct select_inline_member *member = &group->members[i];

        if (query->n_rules) {
            set_rule(member, query->rules[ids[i]].rule);
            member->bucket = query->rules[ids[i]].bucket;
        } else if (old != query->group) {
            member->bucket = find_bucket(select_summary(query->group), ids[i],
                                         i);
        }
    }
    if (old != query->group) {
        group->group = query->group;
        ofproto_group_ref(&group->group->up);
        if (old) {
            ofproto_group_unref(&old->up);
        }
    }
}

/* Returns the first of '*list', made to stand for 't' and the route of
 * 'query'.  Takes the reference on 't'.
 *
 * While 't' stays the same, so does the action.  Its id is in the megaflow's
 * actions, which then outlast OVN's renumbering of its routes. */
struct select_inline *
select_inline_renew(struct select_inline **list, struct select_translation *t,
                    const struct select_query *query)
{
    struct select_inline *group = *list;

    if (group && !group->retired && group->translation == t) {
        select_translation_unref(t);
    } else {
        select_inline_retire(group);
        group = xzalloc(sizeof *group + n_members(t) * sizeof *group->members);
        group->older = *list;
        group->translation = t;
        group->action = t->action ? NULL : select_action_create(t->buckets);
        *list = group;
    }
    if (group->action) {
        set_members(group, query);
    }
    return group;
}

/* A group counts a packet as it is after the bucket, with any tunnel. */
static void
credit_member(const struct select_inline *group, size_t i,
              const struct dpif_flow_stats *stats)
{
    struct dpif_flow_stats after = *stats;

    after.n_bytes += after.n_packets * group->translation->at[i].growth;
    if (group->members[i].rule) {
        rule_dpif_credit_stats(group->members[i].rule, stats, false);
    }
    group_dpif_credit_stats(group->group, group->members[i].bucket, &after);
}

/* Passes on an upcall's 'packet', which is about to take 'bucket'. */
void
select_inline_credit_packet(struct select_inline *group, size_t bucket,
                            const struct dpif_flow_stats *packet)
{
    if (group->action) {
        select_action_anticipate(group->action, bucket, packet);
        credit_member(group, bucket, packet);
    }
    select_translation_credit_packet(group->translation, bucket, packet);
}

static void
push_group(struct select_inline *group)
{
    struct dpif_flow_stats news[SELECT_MAX_BUCKETS];
    bool any = false;

    if (!group->action) {
        select_translation_credit(group->translation, NULL);
        return;
    }

    select_action_collect(group->action, news);
    for (size_t i = 0; i < n_members(group->translation); i++) {
        if (news[i].n_packets || news[i].n_bytes) {
            credit_member(group, i, &news[i]);
            any = true;
        }
    }
    if (any) {
        select_translation_credit(group->translation, news);
    }
}

/* Passes on what the buckets in '*list' have counted, or has the next
 * spillway_inline_flush() do that.  Call this when the datapath has the
 * actions of the latest translation, or no longer has the megaflow. */
void
spillway_inline_push(struct select_inline **list)
{
    for (struct select_inline *group = *list; group; group = group->older) {
        push_group(group);
    }

    if (*list && !(*list)->retired) {
        list = &(*list)->older;
    }
    spillway_inline_destroy(*list);
    *list = NULL;
}
