# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2034
#
# Reads a node's description.  ovs-spillway-node(8) gives the format.
#
# A "link" is a NIC or a bond, and a "network" is a link that has a bridge.

declare -a nics=() bonds=() networks=()
declare -A line_of=()           # By "link NAME", "key NAME" and so on.
declare -A device=() nic_options=() mtu=() members=() bond_of=()
declare -A address=() next_hop=() next_hop_mac=() setting=() option=()

OCTET='(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])'
IPV4="($OCTET\\.){3}$OCTET"
HEXTETS='[0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,6}'
IPV6="(([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|($HEXTETS)?::($HEXTETS)?)"
NETWORK="($IPV4/([1-9]|[12][0-9]|3[01])|$IPV6/([1-9][0-9]?|1[01][0-9]|12[0-7]))"
REMOTE='((tcp|ssl):[][A-Za-z0-9.:-]+:[0-9]+|unix:[A-Za-z0-9./_-]+)'

# mistake_at LINE MESSAGE
mistake_at() {
    die "$config:$1: $2"
}

mistake() {
    mistake_at "$line" "$1"
}

# expect WORD PATTERN DESCRIPTION
expect() {
    [[ $1 =~ ^($2)$ ]] || mistake "$(printf %q "$1") is not $3"
}

# arity FEWEST MOST USAGE
arity() {
    ((${#words[@]} > $1 && ${#words[@]} <= $2 + 1)) ||
        mistake "expected \"${words[0]} $3\""
}

define() {
    [ -z "${line_of[$1]-}" ] || mistake "$1 is already on line ${line_of[$1]}"
    line_of[$1]=$line
}

# The kernel allows 15 characters for the name of a link's bridge, br-NAME.
define_link() {
    expect "$1" '[a-z][a-z0-9_-]{0,11}' \
        "a name of at most 12 lowercase letters, digits, - and _"
    [[ $1 != int && $1 != br-* ]] || mistake "the name $1 is kept for bridges"
    define "link $1"
}

use_link() {
    [ -n "${line_of[link $1]-}" ] ||
        mistake "no NIC or bond above is named $(printf %q "$1")"
    define "the use of $1"
}

parse_nic() {
    arity 2 5 'NAME DEVICE [queues=N] [descriptors=N] [mtu=N]'
    local name=$1 word
    define_link "$name"
    expect "$2" '([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|net_[a-z0-9_]+)'\
'(,[][A-Za-z0-9_=./:,-]+)?' "a PCI address such as 0000:01:00.0, or a net_ device"
    define "device ${2%%,*}"
    nics+=("$name")
    device[$name]=$2
    for word in "${@:3}"; do
        case $word in
        queues=*)
            expect "${word#*=}" '[1-9][0-9]{0,2}' "a number of queues"
            nic_options[$name]+=",n_rxq=\"${word#*=}\""
            ;;
        descriptors=*)
            expect "${word#*=}" '64|128|256|512|1024|2048|4096' \
                "a power of 2 from 64 to 4096"
            nic_options[$name]+=",n_rxq_desc=\"${word#*=}\""
            ;;
        mtu=*)
            expect "${word#*=}" '[6-9][0-9]{2}|[1-8][0-9]{3}|9[0-6][0-9]{2}' \
                "an MTU from 600 to 9699"
            mtu[$name]=${word#*=}
            ;;
        *) mistake "$(printf %q "$word") is not queues=, descriptors= or mtu=" ;;
        esac
        define "${word%%=*} of $name"
    done
}

parse_bond() {
    arity 3 17 'NAME NIC NIC...'
    local member
    for member in "${@:2}"; do
        use_link "$member"
        [ -n "${device[$member]-}" ] || mistake "$member is not a NIC"
        bond_of[$member]=$1
    done
    define_link "$1"
    bonds+=("$1")
    members[$1]=${*:2}
}

add_network() {
    use_link "$1"
    networks+=("$1")
    if [ -n "${2-}" ]; then
        expect "$2" "$NETWORK" "an address with a length, such as 10.0.0.1/24"
        define "address ${2%/*}"
        address[$1]=$2
    fi
}

# Prints the first 'bits' of an IPv4 address.
ipv4_prefix() {
    local a b c d
    IFS=. read -r a b c d <<< "$1"
    echo $(((a << 24 | b << 16 | c << 8 | d) >> (32 - $2)))
}

parse_uplink() {
    arity 3 4 'LINK ADDRESS/LENGTH NEXT-HOP [MAC]'
    add_network "$1" "$2"
    if [[ $2 == *:* ]]; then
        expect "$3" "$IPV6" "an IPv6 address"
    else
        expect "$3" "$IPV4" "an IPv4 address"
        [ "$(ipv4_prefix "$3" "${2#*/}")" = \
            "$(ipv4_prefix "${2%/*}" "${2#*/}")" ] || mistake "$3 is not in $2"
    fi
    define "address $3"
    next_hop[$1]=$3
    if [ -n "${4-}" ]; then
        expect "$4" '([0-9a-f]{2}:){5}[0-9a-f]{2}' "an Ethernet address"
        next_hop_mac[$1]=$4
    fi
}

parse_line() {
    case $1 in
    nic) parse_nic "${@:2}" ;;
    bond) parse_bond "${@:2}" ;;
    uplink) parse_uplink "${@:2}" ;;
    network)
        arity 1 2 'LINK [ADDRESS/LENGTH]'
        add_network "${@:2}"
        ;;
    tunnel)
        arity 2 2 'LINK ADDRESS/LENGTH'
        define tunnel
        [[ ${line_of[the use of $2]-} && ! ${bond_of[$2]-} ]] ||
            mistake "no network or uplink above is on $(printf %q "$2")"
        expect "$3" "$NETWORK" "an address with a length, such as 10.0.0.1/24"
        define "address ${3%/*}"
        option[tunnel]=$2 option[tunnel-address]=$3
        ;;
    ovn-southbound | ovn-northbound)
        arity 1 1 'REMOTE'
        expect "$2" "$REMOTE(,$REMOTE)*" "a remote such as tcp:HOST:PORT"
        define "$1"
        option[$1]=$2
        ;;
    set)
        ((${#words[@]} > 2)) || mistake 'expected "set KEY VALUE"'
        expect "$2" '[A-Za-z0-9_-]+' "a key"
        expect "${*:3}" '[][A-Za-z0-9_=./:,@()* -]+' "a plain value"
        define "key $2"
        setting[$2]=${*:3}
        ;;
    *) mistake "unknown directive $(printf %q "$1")" ;;
    esac
}

check_whole() {
    local link
    for link in "${nics[@]}" "${bonds[@]}"; do
        [ -n "${line_of[the use of $link]-}" ] ||
            mistake_at "${line_of[link $link]}" \
                "no bond, network or uplink uses $link"
        [ -z "${address[$link]-}" ] || [ -n "${option[ovn-northbound]-}" ] ||
            mistake_at "${line_of[the use of $link]}" \
                "an address needs a router, and so ovn-northbound"
    done
    [ -n "${option[ovn-southbound]-}" ] ||
        die "$config: node $node has no ovn-southbound"
    ((${#nics[@]})) || die "$config: node $node has no nic"
}

# Reads the lines of "$config" that apply to "$node".
parse_config() {
    local text line=0 applies=true words pattern
    [[ -f $config && -r $config ]] || die "cannot read $config"

    while IFS= read -r text || [ -n "$text" ]; do
        line=$((line + 1))
        ((line > 1)) || text=${text#$'\xef\xbb\xbf'}
        IFS=$' \t\r' read -r -a words <<< "${text%%#*}"
        if ((${#words[@]} == 0)); then
            continue
        elif [ "${words[0]}" = node ]; then
            arity 1 1000 'PATTERN...'
            applies=false
            for pattern in "${words[@]:1}"; do
                # shellcheck disable=SC2053
                [[ $node != $pattern ]] || applies=true
            done
        elif $applies; then
            parse_line "${words[@]}"
        fi
    done < "$config"
    check_whole
}
