/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MEMBER_H
#define MEMBER_H 1

/* Reads JSON that another program made, perhaps another version.  What is
 * absent or of the wrong type reads as null, zero or empty. */

#include <stdbool.h>

#include "openvswitch/json.h"
#include "openvswitch/shash.h"

static inline struct json *
member(const struct json *object, const char *name)
{
    return (object && object->type == JSON_OBJECT
            ? shash_find_data(json_object(object), name) : NULL);
}

static inline struct json *
element(const struct json *array, size_t i)
{
    return (array && array->type == JSON_ARRAY && i < json_array(array)->n
            ? json_array(array)->elems[i] : NULL);
}

static inline size_t
n_elements(const struct json *array)
{
    return array && array->type == JSON_ARRAY ? json_array(array)->n : 0;
}

static inline bool
is_number(const struct json *json)
{
    return json && (json->type == JSON_INTEGER || json->type == JSON_REAL);
}

static inline double
as_number(const struct json *json)
{
    return is_number(json) ? json_real(json) : 0;
}

static inline const char *
as_string(const struct json *json)
{
    return json && json->type == JSON_STRING ? json_string(json) : "";
}

static inline double
member_number(const struct json *object, const char *name)
{
    return as_number(member(object, name));
}

static inline const char *
member_string(const struct json *object, const char *name)
{
    return as_string(member(object, name));
}

static inline bool
member_is(const struct json *object, const char *name, enum json_type type)
{
    const struct json *json = member(object, name);

    return json && json->type == type;
}

#define FOR_EACH_ELEMENT(ELEM, ARRAY)                                   \
    for (size_t ELEM##_i = 0; ((ELEM) = element(ARRAY, ELEM##_i));      \
         ELEM##_i++)

/* For making JSON. */

static inline void
put_number(struct json *object, const char *name, double value)
{
    bool whole = (value > -9e18 && value < 9e18
                  && value == (long long int) value);

    json_object_put(object, name, whole ? json_integer_create(value)
                                        : json_real_create(value));
}

/* Gives 'dst' the member 'name' of 'src', or null. */
static inline void
copy_member(struct json *dst, const struct json *src, const char *name)
{
    const struct json *json = member(src, name);

    json_object_put(dst, name, json ? json_clone(json) : json_null_create());
}

static inline struct json *
add_array(struct json *object, const char *name)
{
    struct json *array = json_array_create_empty();

    json_object_put(object, name, array);
    return array;
}

static inline struct json *
append_object(struct json *array)
{
    struct json *object = json_object_create();

    json_array_add(array, object);
    return object;
}

#endif /* member.h */
