# shellcheck shell=bash
# What the cluster, the tests and the linters need from the machine.

CONDA_PACKAGES=(kubernetes-server=1.34 kubernetes-client=1.34 etcd coredns minio-server minio-client seaweedfs
  kubernetes-helm skopeo podman crane cosign=3 kustomize golangci-lint shellcheck)
CONDA_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl etcd coredns
  minio mc weed helm skopeo podman conmon crane cosign kustomize golangci-lint shellcheck)
# These are unpacked, not installed: their packages would start services on the machine.
DEBIAN_PACKAGES=(containerd runc containernetworking-plugins docker-registry busybox-static prometheus)
DEBIAN_PROGRAMS=(containerd containerd-shim-runc-v2 ctr runc docker-registry busybox promtool)
AZURITE=azurite@3.37.0
HOST_PACKAGES=(apache2-utils chromium curl iptables iproute2 libseccomp2 nftables openssl procps)

check() {
  [[ $(uname -s) == Linux ]] || fail "cannot run here: it needs Linux"
  ((EUID == 0)) || fail "cannot run here: it needs root"
  has micromamba || linked "${CONDA_PROGRAMS[@]}" || fail "cannot run here: it needs micromamba"
  has apt-get || fail "cannot run here: it needs Debian's packages, and there is no apt-get"
  unshare --net --mount --pid --fork true 2>/dev/null || fail "cannot run here: creating namespaces is not permitted"
  local dir
  for dir in "$HERE" "$TOOLS" "$CLUSTER_DIR"; do
    [[ $dir != /var/lib/* ]] || fail "cannot run here: nodes have a /var/lib of their own, which would hide $dir"
  done
}

# Installs as much as this machine allows, since the tests without a cluster use some of it too.
install_tools() {
  mkdir -p "$TOOLS/bin"
  if has micromamba; then
    linked "${CONDA_PROGRAMS[@]}" || install_conda
    linked azurite-blob || install_azurite
    linked helm3 || install_helm3
    linked biome tsc || install_web_linters
  fi
  if has apt-get; then
    if ((EUID == 0)); then install_host; fi
    linked "${DEBIAN_PROGRAMS[@]}" || unpack_debian
  fi
}

linked() {
  local program
  for program; do [[ -x $TOOLS/bin/$program ]] || return 1; done
}

# Only the named programs reach bin/, so that their dependencies shadow nothing on PATH.
install_conda() {
  local program
  echo "cluster: installing programs from conda-forge in $TOOLS" >&2
  micromamba create -y -q -p "$TOOLS/conda" -c conda-forge "${CONDA_PACKAGES[@]}"
  for program in "${CONDA_PROGRAMS[@]}"; do ln -sf "../conda/bin/$program" "$TOOLS/bin/"; done
}

# Azurite gets a Node of its own, since it needs a newer one than Debian has.
install_azurite() {
  local home=$TOOLS/azurite
  echo "cluster: installing $AZURITE in $TOOLS" >&2
  micromamba create -y -q -p "$home" -c conda-forge nodejs=22
  PATH=$home/bin:$PATH npm install --global --prefix "$home" --ignore-scripts --no-audit --no-fund --loglevel=error "$AZURITE" >/dev/null
  printf '#!/bin/sh\nexec "%s/bin/node" "%s/bin/azurite-blob" "$@"\n' "$home" "$home" >"$TOOLS/bin/azurite-blob"
  chmod +x "$TOOLS/bin/azurite-blob"
}

# The two versions of Helm treat a subchart's values differently.
install_helm3() {
  micromamba create -y -q -p "$TOOLS/helm3" -c conda-forge kubernetes-helm=3
  ln -sf ../helm3/bin/helm "$TOOLS/bin/helm3"
}

# These check the script of the HTML report. tsc runs on the Node that comes with it.
install_web_linters() {
  local home=$TOOLS/web
  micromamba create -y -q -p "$home" -c conda-forge biome=2 typescript=5
  ln -sf ../web/bin/biome "$TOOLS/bin/"
  printf '#!/bin/sh\nexec "%s/bin/node" "%s/lib/node_modules/typescript/bin/tsc" "$@"\n' "$home" "$home" >"$TOOLS/bin/tsc"
  chmod +x "$TOOLS/bin/tsc"
}

install_host() {
  dpkg -s "${HOST_PACKAGES[@]}" >/dev/null 2>&1 && return
  echo "cluster: installing ${HOST_PACKAGES[*]}" >&2
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${HOST_PACKAGES[@]}" >/dev/null
}

unpack_debian() (
  echo "cluster: unpacking ${DEBIAN_PACKAGES[*]} in $TOOLS" >&2
  if ((EUID == 0)); then apt-get update -qq; fi
  mkdir -p "$TOOLS/debian"
  cd "$TOOLS/debian" || exit
  apt-get download -qq "${DEBIAN_PACKAGES[@]}"
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  for program in "${DEBIAN_PROGRAMS[@]}"; do
    for path in {usr/bin,usr/sbin,bin}/"$program"; do
      if [[ -x $path ]]; then ln -sf "../debian/$path" "$TOOLS/bin/"; fi
    done
  done
)
