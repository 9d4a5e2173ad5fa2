# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Makes the node's OVN gateway router match its description.
#
# The router has the node's name.  Each network that has an address is the
# logical switch NODE-LINK.  Only the ports and routes that this adds, which
# have external_ids:spillway-node=NODE, are ever removed, so NAT, load
# balancers and workloads that others add to them stay.

nbctl() {
    ovn-nbctl --timeout=30 -vsyslog:off "--db=${option[ovn-northbound]}" "$@"
}

# owned_rows TABLE COLUMNS
owned_rows() {
    nbctl --format=csv --data=bare --no-headings "--columns=$2" find "$1" \
        "$MARK=\"$node\""
}

plan_attachment() {
    local link=$1 name=$node-$1 mark="$MARK=\"$node\"" nic mac

    # A NIC may pass on only the frames that are for its own address.
    read -r nic _ <<< "${members[$link]-$link}"
    mac=$(vsctl --bare --columns=mac_in_use list Interface "$nic")
    [ -n "$mac" ] || die "NIC $nic has no Ethernet address yet"

    [[ $'\n'$ports$'\n' == *$'\n'$name$'\n'* ]] ||
        plan+=(-- lrp-add "$node" "$name" "$mac" "${address[$link]}")
    plan+=(-- set Logical_Router_Port "$name" "mac=\"$mac\""
        "networks=[\"${address[$link]}\"]" "$mark"
        -- --may-exist ls-add "$name"
        -- --may-exist lsp-add "$name" "$name-router"
        -- set Logical_Switch_Port "$name-router" type=router addresses=router
        "options:router-port=\"$name\""
        -- --may-exist lsp-add "$name" "$name-net"
        -- set Logical_Switch_Port "$name-net" type=localnet addresses=unknown
        "options:network_name=$link")
}

plan_routes() {
    local uuid hop name link prefix
    local -A present=()

    while IFS=, read -r uuid hop name; do
        link=${name#"$node-"}
        if [ -z "$uuid" ]; then
            continue
        elif [ "${next_hop[$link]-}" = "$hop" ]; then
            present[$link]=1
        else
            plan+=(-- remove Logical_Router "$node" static_routes "$uuid")
        fi
        if [ "${next_hop[$link]-}" != "$hop" ] ||
            [ -z "${next_hop_mac[$link]-}" ]; then
            plan+=(-- --if-exists static-mac-binding-del "$name" "$hop")
        fi
    done <<< "$routes"

    for link in "${!next_hop[@]}"; do
        hop=${next_hop[$link]} name=$node-$link prefix=0.0.0.0/0
        [[ $hop != *:* ]] || prefix=::/0
        [ -n "${present[$link]-}" ] ||
            plan+=(-- "--id=@$link" create Logical_Router_Static_Route
                "ip_prefix=\"$prefix\"" "nexthop=\"$hop\""
                "output_port=\"$name\"" "$MARK=\"$node\""
                -- add Logical_Router "$node" static_routes "@$link")
        [ -z "${next_hop_mac[$link]-}" ] ||
            plan+=(-- --may-exist static-mac-binding-add "$name" "$hop"
                "${next_hop_mac[$link]}")
    done
}

configure_router() {
    local plan=() ports routes name link
    [ -n "${option[ovn-northbound]-}" ] || return 0
    ports=$(owned_rows Logical_Router_Port name)
    routes=$(owned_rows Logical_Router_Static_Route _uuid,nexthop,output_port)

    if ((${#address[@]})); then
        plan+=(-- --may-exist lr-add "$node"
            -- set Logical_Router "$node" "options:chassis=\"$node\"")
    fi
    for link in "${!address[@]}"; do
        plan_attachment "$link"
    done
    plan_routes
    for name in $ports; do
        [ -n "${address[${name#"$node-"}]-}" ] ||
            plan+=(-- lrp-del "$name" -- --if-exists lsp-del "$name-router"
                -- --if-exists lsp-del "$name-net")
    done
    ((${#plan[@]} == 0)) || nbctl "${plan[@]}" > /dev/null
}
