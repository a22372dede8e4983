#!/usr/bin/env bash
# Installs the test dependencies named in the arguments, at pinned versions from conda-forge. Kubernetes is installed in
# .cache/kubernetes-$KUBERNETES unless KUBERNETES_BIN is set, and any other program that is not on PATH in .cache/tools.
# Programs that conda-forge does not provide are installed with apt, if it is available.
set -euo pipefail
cache=$(cd "$(dirname "$0")/.." && pwd)/.cache
PATH=$PATH:$cache/tools/bin:$cache/tools-debian/usr/bin

install_conda_packages() {
  local prefix=$1 verb=create
  shift
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is required to install $*: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
  fi
  echo "installing $*" >&2
  [[ ! -d $prefix/conda-meta ]] || verb=install
  micromamba "$verb" -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
}

# Extracts a program from its Debian package, because installing the package would start a server. If the program is
# unavailable, its test is skipped.
extract_deb_program() {
  local program=$1 package
  command -v apt-get >/dev/null || return 0
  echo "installing $program" >&2
  [[ $(id -u) != 0 ]] || apt-get update -q >/dev/null
  mkdir -p "$cache/tools-debian"
  for package; do
    (cd "$cache/tools-debian" && apt-get download -q "$package" &&
      dpkg-deb --fsys-tarfile ./*.deb | tar -x "./usr/bin/$program" && rm ./*.deb) >/dev/null 2>&1 && return
  done
  echo "no apt package provides $program" >&2
}

# A binary missing from KUBERNETES_BIN would be resolved from the rest of PATH, at a different version.
check_kubernetes_binaries() {
  local binary binaries=(kube-apiserver kube-controller-manager kubectl)
  [[ $(uname) != Linux ]] || binaries+=(kube-scheduler kube-proxy kubelet kubeadm)
  for binary in "${binaries[@]}"; do
    if [[ ! -x $KUBERNETES_BIN/$binary ]]; then
      echo "tools.sh: KUBERNETES_BIN \"$KUBERNETES_BIN\" has no executable $binary" >&2
      exit 1
    fi
  done
}

packages=()
debs=()
for program; do
  command -v "$program" >/dev/null && continue
  case $program in
  kubernetes)
    if [[ -n ${KUBERNETES_BIN:-} ]]; then
      check_kubernetes_binaries
      continue
    fi
    kubernetes_packages=("kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES")
    [[ $(uname) != Linux ]] || kubernetes_packages+=("kubernetes-node=$KUBERNETES")
    [[ -x $cache/kubernetes-$KUBERNETES/bin/kubectl ]] || install_conda_packages "$cache/kubernetes-$KUBERNETES" "${kubernetes_packages[@]}"
    ;;
  etcd) packages+=(etcd=3.4.16) ;;
  helm) packages+=(kubernetes-helm=4.2.0) ;;
  cosign) packages+=(cosign=3.0.4) ;;
  docker-compose) packages+=(docker-compose=5.5.1) ;;
  actionlint) packages+=(actionlint=1.7.12) ;;
  promtool) extract_deb_program promtool prometheus ;;
  prometheus) extract_deb_program prometheus prometheus ;;
  docker-registry) extract_deb_program docker-registry ;;
  containerd) debs+=(containerd runc) ;;
  cni) [[ -x /usr/lib/cni/bridge ]] || debs+=(containernetworking-plugins) ;;
  nft) debs+=(nftables) ;;
  ip) debs+=(iproute2) ;;
  openssl) debs+=(openssl) ;;
  curl) debs+=(curl) ;;
  *) echo "tools.sh: no package is pinned for $program" >&2 && exit 1 ;;
  esac
done

((${#packages[@]} == 0)) || install_conda_packages "$cache/tools" "${packages[@]}"
# Only root can run a kubelet. Without a container runtime the demo uses a fake kubelet, and kubelet tests are skipped.
if ((${#debs[@]})) && [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null; then
  echo "installing ${debs[*]}" >&2
  { apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -y -q "${debs[@]}"; } >/dev/null
fi
