# shellcheck shell=bash
# The network, mount and PID namespaces that hold the cluster, and those of each added node. They have no route out.

# The machine's proxies, CAs and credentials mean nothing inside.
INSIDE_ENV=(env -u HTTP_PROXY -u HTTPS_PROXY -u http_proxy -u https_proxy -u AWS_CA_BUNDLE -u CURL_CA_BUNDLE
  SSL_CERT_FILE="$PKI/ca.crt" AWS_EC2_METADATA_DISABLED=true DOCKER_CONFIG="$CLUSTER_DIR/docker"
  KUBECACHEDIR="$CLUSTER_DIR/kubectl" MC_CONFIG_DIR="$CLUSTER_DIR/mc" MC_HOST_s3="http://$LOGIN:$PASSWORD@s3.test:9000")

# An added node's namespaces are nested in the cluster's, so they end with it.
create_namespaces() {
  setsid unshare --net --mount --pid --uts --fork --mount-proc --propagation private "$SELF" _init \
    </dev/null >"$NODE_DIR/log/init.log" 2>&1 &
  retry 20 "the namespaces" pgrep -P $!
  pgrep -P $! >"$NODE_DIR/init.pid"
  retry 20 "the namespaces" running
}

destroy_namespaces() {
  running || return 0
  kill -KILL "$(<"$NODE_DIR/init.pid")"
  retry 60 "the processes to end" ended
}

# remove_cgroups NODE_DIR... removes the control groups of those nodes' containers, which outlive them.
remove_cgroups() {
  local dir container
  for dir; do
    for container in "$dir"/lib/containerd/io.containerd.grpc.v1.cri/{containers,sandboxes}/*; do
      [[ -d $container ]] || continue
      rmdir /sys/fs/cgroup/{,*/}k8s.io/"${container##*/}" 2>/dev/null || true
    done
  done
}

# The link that init leaves in its own /run tells this node from whatever reuses the PID.
running() {
  [[ -s $NODE_DIR/init.pid ]] &&
    [[ $(readlink "/proc/$(<"$NODE_DIR/init.pid")/root$NODE_LINK") -ef $NODE_DIR ]]
}

ended() { ! grep -qs '^State:.[^Z]' "/proc/$(<"$NODE_DIR/init.pid")/status"; }

# enter COMMAND... runs a command in the node's namespaces.
enter() { nsenter --target "$(<"$NODE_DIR/init.pid")" --net --mount --pid --uts --wdns="$PWD" "$@"; }

inside() {
  if [[ /run/cluster -ef $CLUSTER_DIR ]]; then
    "$@"
  else
    running || fail "not running in $CLUSTER_DIR; start it with '$0 up'"
    enter "${INSIDE_ENV[@]}" "$@"
  fi
}

# PID 1. When it ends, every process, mount and address of the node goes with it.
init() {
  set_up_mounts
  hide_kernel_settings
  hostname "$CLUSTER_NODE"
  ip link set lo up
  if on_first_node; then
    set_up_names
    set_up_bridge
  else
    ln -s "$CLUSTER_DIR" /run/cluster
  fi
  ln -s "$NODE_DIR" "$NODE_LINK"
  while :; do sleep 3600 & wait $!; done
}

# A node's state is at the usual paths, so that hostPath volumes mean what they do on a real one.
set_up_mounts() {
  # An added node starts with a copy of the mounts of the first node's pods.
  on_first_node || umount --lazy /run /var/log /var/lib
  mount --no-mtab -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/log
  mount --bind "$NODE_DIR/lib" /var/lib
  mount --make-rshared /
}

# The kubelet would set these machine-wide; it is shown the values that it wants instead.
hide_kernel_settings() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=/run/${setting//\//-}
    echo "${setting#*=}" >"$file"
    if [[ -e /proc/sys/${setting%=*} ]]; then mount --bind "$file" "/proc/sys/${setting%=*}"; fi
  done
}

set_up_names() {
  mount --bind "$CLUSTER_DIR/hosts" /etc/hosts
  mount --bind "$PKI/ca.crt" /etc/ssl/certs/ca-certificates.crt
  if [[ -e /etc/resolv.conf ]]; then mount --bind "$CLUSTER_DIR/resolv.conf" /etc/resolv.conf; fi
}
