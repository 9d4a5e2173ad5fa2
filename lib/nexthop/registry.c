/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/registry.h"

#include "ofproto/ofproto-dpif-rid.h"

/* ovs-dpctl and others have the datapath without ofproto, and so no ids. */
#pragma weak recirc_alloc_id_ctx
#pragma weak recirc_id_node_find
#pragma weak recirc_id_node_find_and_ref

/* Returns the id of the 'size' bytes in 'key', and adds it to 'refs'. */
uint32_t
select_key_intern(const void *key, size_t size, struct recirc_refs *refs)
{
    struct frozen_state state;
    uint32_t id;

    memset(&state, 0, sizeof state);
    state.userdata = CONST_CAST(void *, key);
    state.userdata_len = size;
    id = recirc_alloc_id_ctx(&state);
    recirc_refs_add(refs, id);
    return id;
}

/* Adds to 'to' a reference on each id in 'from'. */
void
select_refs_copy(struct recirc_refs *to, const struct recirc_refs *from)
{
    const uint32_t *ids = (from->n_recircs > ARRAY_SIZE(from->recirc)
                           ? from->recircs : from->recirc);

    for (size_t i = 0; i < from->n_recircs; i++) {
        ovs_assert(recirc_id_node_find_and_ref(ids[i]));
        recirc_refs_add(to, ids[i]);
    }
}

/* Returns the key that has 'id', or null.  RCU protects it. */
const void *
select_key_find(uint32_t id, size_t *size)
{
    const struct recirc_id_node *node = recirc_id_node_find(id);

    *size = node ? node->state.userdata_len : 0;
    return node ? node->state.userdata : NULL;
}

struct select_entry *
select_registry_find(const struct select_registry *registry, uint32_t id)
{
    const struct cmap_node *node = cmap_find(&registry->entries, id);

    return node ? CONTAINER_OF(node, struct select_entry, node) : NULL;
}

/* Returns the object that has 'key', which lasts as long as 'refs' does. */
struct select_entry *
select_registry_get(struct select_registry *registry, const void *key,
                    size_t size, struct recirc_refs *refs)
{
    uint32_t id = select_key_intern(key, size, refs);
    struct select_entry *entry = select_registry_find(registry, id);

    if (!entry) {
        struct select_entry *new = registry->create(key, size);

        ovs_mutex_lock(&registry->mutex);
        entry = select_registry_find(registry, id);
        if (entry) {
            registry->destroy(new);
        } else {
            entry = new;
            entry->id = id;
            registry->update(entry, NULL);
            cmap_insert(&registry->entries, &entry->node, id);
        }
        ovs_mutex_unlock(&registry->mutex);
    }
    return entry;
}

/* Frees the objects whose ids have expired.  Calls 'cb', if it is nonnull, for
 * each of the others. */
void
select_registry_visit(struct select_registry *registry,
                      void (*cb)(struct select_entry *, void *aux), void *aux)
{
    struct select_entry *entry;

    ovs_mutex_lock(&registry->mutex);
    CMAP_FOR_EACH (entry, node, &registry->entries) {
        if (!recirc_id_node_find(entry->id)) {
            cmap_remove(&registry->entries, &entry->node, entry->id);
            ovsrcu_postpone(registry->destroy, entry);
        } else if (cb) {
            cb(entry, aux);
        }
    }
    ovs_mutex_unlock(&registry->mutex);
}

void
select_registry_update(struct select_registry *registry)
{
    select_registry_visit(registry, registry->update, NULL);
}

/* Returns false if 'entry' only waits to expire. */
bool
select_entry_is_in_use(const struct select_entry *entry)
{
    const struct recirc_id_node *node = recirc_id_node_find(entry->id);

    return node && ovs_refcount_read(&node->refcount);
}
