# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Makes the Open_vSwitch database match a node's description.
#
# Rows that come from the description have external_ids:spillway-node, and the
# root row lists there the keys that do.  Nothing else is ever removed.

MARK=external_ids:spillway-node

# The keys that a pod has unless its description sets them.
default_settings() {
    : "${setting[dpdk-init]:=true}" "${setting[ecmp-fastpath]:=on}"
    : "${setting[pmd-backlog-size]:=131072}"
    : "${setting[pmd-tx-backlog-size]:=32768}"

    # One CPU is left for the other threads.
    : "${setting[pmd-cpu-auto]:=$((${CPUS:-2} > 1 ? ${CPUS:-2} - 1 : 1))}"
    if [ "${HUGEPAGES_MB:-0}" != 0 ]; then
        : "${setting[dpdk-socket-mem]:=$(share_memory "$HUGEPAGES_MB")}"
        : "${setting[dpdk-socket-limit]:=${setting[dpdk-socket-mem]}}"
    fi
}

# Splits $1 MB evenly among the NUMA nodes that have NICs.
share_memory() {
    local nic numa last=0 shares=()
    local -A used=()
    for nic in "${nics[@]}"; do
        numa=$(cat "$sysroot/sys/bus/pci/devices/${device[$nic]%%,*}/numa_node" \
            2>/dev/null) || continue
        ((numa >= 0)) || numa=0
        used[$numa]=1
        ((numa < last)) || last=$numa
    done
    ((${#used[@]})) || used[0]=1
    for ((numa = 0; numa <= last; numa++)); do
        shares+=($((${used[$numa]-0} * ($1 / ${#used[@]} / 2 * 2))))
    done
    join , "${shares[@]}"
}

owned() {
    vsctl --bare --columns=name find "$1" "$MARK=true"
}

plan_root() {
    local key mappings=() link encap_ip=${option[tunnel-address]-}
    for key in $(vsctl --if-exists get Open_vSwitch . "$MARK" | tr '",' '  ')
    do
        [ -n "${setting[$key]-}" ] ||
            plan+=(-- remove Open_vSwitch . other_config "$key")
    done
    for link in "${networks[@]}"; do
        mappings+=("$link:br-$link")
    done
    encap_ip=${encap_ip:-${NODE_IP:-127.0.0.1}}

    plan+=(-- set Open_vSwitch .
        "$MARK=\"$(printf '%s\n' "${!setting[@]}" | sort | paste -sd,)\""
        "external_ids:system-id=\"$node\"" "external_ids:hostname=\"$node\""
        "external_ids:ovn-remote=\"${option[ovn-southbound]}\""
        external_ids:ovn-encap-type=geneve
        "external_ids:ovn-encap-ip=\"${encap_ip%/*}\""
        external_ids:ovn-bridge-datapath-type=netdev
        "external_ids:ovn-bridge-mappings=\"$(join , "${mappings[@]}")\"")
    for key in "${!setting[@]}"; do
        plan+=("other_config:$key=\"${setting[$key]}\"")
    done
}

sorted() {
    printf '%s\n' "$@" | sort | paste -sd' '
}

# Removes what has left the description, and bonds whose members have changed.
plan_removals() {
    local name uuid has
    for name in $(owned Bridge); do
        [[ " ${networks[*]} " == *" ${name#br-} "* ]] ||
            plan+=(-- del-br "$name")
    done
    for name in $(owned Port); do
        has=()
        for uuid in $(vsctl --bare --columns=interfaces list Port "$name"); do
            has+=("$(vsctl --bare --columns=name list Interface "$uuid")")
        done
        # shellcheck disable=SC2086
        [[ " ${networks[*]} " == *" $name "* &&
            $(sorted "${has[@]}") == "$(sorted ${members[$name]-$name})" ]] ||
            plan+=(-- --if-exists del-port "$name")
    done
}

plan_network() {
    local link=$1 bridge=br-$1 mac nic

    # A bridge would otherwise take its NIC's address, which the router needs.
    mac=$(echo "$node/$link" | sha256sum | sed -E 's/(..)/:\1/g; s/^(.{15}).*/02\1/')
    plan+=(-- --may-exist add-br "$bridge" -- set Bridge "$bridge"
        datapath_type=netdev "other_config:hwaddr=\"$mac\"" "$MARK=true")

    # In a VLAN of its own, the bridge's kernel port gets no flooded packets,
    # so those for a silent next hop still take the fast path.
    if [ "${option[tunnel]-}" = "$link" ]; then
        plan+=(-- clear Port "$bridge" tag)
    else
        plan+=(-- set Port "$bridge" tag=4095)
    fi

    if [ -n "${members[$link]-}" ]; then
        # shellcheck disable=SC2206
        plan+=(-- --may-exist add-bond "$bridge" "$link" ${members[$link]}
            -- set Port "$link" lacp=active bond_mode=balance-tcp
            other_config:lacp-time=fast other_config:lb-output-action=true)
    else
        plan+=(-- --may-exist add-port "$bridge" "$link")
    fi
    plan+=(-- set Port "$link" "$MARK=true")
    for nic in ${members[$link]-$link}; do
        plan+=(-- set Interface "$nic" type=dpdk
            "options={dpdk-devargs=\"${device[$nic]}\"${nic_options[$nic]-}}"
            "mtu_request=${mtu[$nic]-[]}")
    done
}

apply_description() {
    local plan=() link
    vsctl init
    plan_root
    plan_removals
    for link in "${networks[@]}"; do
        plan_network "$link"
    done
    vsctl "${plan[@]}"
}

# Runs "ovs-spillway check", and says which line each finding is about.  Fails
# on an error, or on a key that nothing would read.
check_description() {
    local report status=0 text where
    report=$(ovs-spillway check --db="$1" --target="$scratch/none" \
        ${sysroot:+"--sysroot=$sysroot"}) || status=$?
    ((status < 3)) || die "cannot check the configuration"

    while IFS= read -r text; do
        where=
        if [[ $text =~ \[key-[a-z]+\]:\ Open_vSwitch\ \.:\ (nothing\ reads\ other_config:)?([A-Za-z0-9_-]+) ]]
        then
            where=${line_of[key ${BASH_REMATCH[2]}]-}
            [ -z "$where" ] || status=2
        elif [[ $text =~ \]:\ ports?\ ([a-z0-9_-]+) ]]; then
            where=${line_of[link ${BASH_REMATCH[1]}]-}
        fi
        echo "${where:+$config:$where: }$text"
    done < <(sed '/\[switch-absent\]/,+1d; $d' <<< "$report")
    ((status < 2)) || die "$config has not been applied"
}

# Works on a copy, which replaces the database only if it passes the check and
# differs.  No server may be running on the database.
configure_switch() {
    local copy=$scratch/conf.db
    default_settings

    if [ ! -e "$database" ]; then
        ovsdb-tool create "$copy" "$schema"
    else
        cp "$database" "$copy"
        if [ "$(ovsdb-tool needs-conversion "$copy" "$schema")" = yes ]; then
            cp "$database" "$database.backup$(ovsdb-tool db-version "$copy")"
            ovsdb-tool convert "$copy" "$schema"
        fi
    fi
    ovsdb-server "$copy" "--remote=punix:$scratch/db.sock" -vconsole:err \
        -vsyslog:off "--unixctl=$scratch/ctl" &
    server=$!
    remote=unix:$scratch/db.sock
    wait_for_socket "$scratch/db.sock"
    apply_description
    check_description "$remote"
    stop_server

    if cmp -s "$copy" "$database"; then
        echo "The database already matches $config."
    else
        cp "$copy" "$database.new"
        sync "$database.new"
        mv "$database.new" "$database"
        echo "Applied $config."
    fi
}
