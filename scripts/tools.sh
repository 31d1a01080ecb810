#!/usr/bin/env bash
# Prints the path of a program that the tests or the demo need, installing it under .tools if need be.
# Usage: scripts/tools.sh etcd|kube-apiserver|kube-controller-manager|kubectl|helm|golangci-lint|prometheus|promtool
set -euo pipefail

program=${1:?name a program}
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
kubernetes=1.34.3 etcd=3.6.5 helm=4.2.0 lint=2.12.2 prometheus=3.5.0
os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH)

found() { if [ -x "$1" ]; then echo "$1" && exit; fi; }

case $program in
etcd | kube-apiserver | kube-controller-manager | kubectl)
	if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then found "$KUBEBUILDER_ASSETS/$program"; fi
	home=$tools/kubernetes-$kubernetes packages=("kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd)
	;;
helm) home=$tools/helm-$helm packages=("kubernetes-helm=$helm") ;;
golangci-lint) home=$tools/golangci-lint-$lint packages=("golangci-lint=$lint") ;;
prometheus | promtool)
	# conda-forge's package lacks promtool, so a system package comes first.
	found "$(command -v "$program" || true)"
	home=$tools/prometheus-$prometheus packages=()
	;;
*) echo "tools.sh: $program is not one of the programs that it knows" >&2 && exit 2 ;;
esac

mkdir -p "$tools"
exec 9>"$home.lock" && flock 9
found "$home/bin/$program"
echo "installing $program under $home" >&2

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -n "$conda" ] && [ ${#packages[@]} -gt 0 ]; then
	"$conda" create --yes --quiet --prefix "$home" --override-channels --channel conda-forge "${packages[@]}" >&2
	found "$home/bin/$program"
fi

scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
fetch() { curl --fail --silent --show-error --location "$1"; }
unpack() { fetch "$1" | tar -xz -C "$scratch" --strip-components=1; }
case $program in
etcd) unpack "https://github.com/etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-$os-$arch.tar.gz" ;;
kube*) fetch "https://dl.k8s.io/release/v$kubernetes/bin/$os/$arch/$program" >"$scratch/$program" ;;
helm) unpack "https://get.helm.sh/helm-v$helm-$os-$arch.tar.gz" ;;
golangci-lint) unpack "https://github.com/golangci/golangci-lint/releases/download/v$lint/golangci-lint-$lint-$os-$arch.tar.gz" ;;
prom*) unpack "https://github.com/prometheus/prometheus/releases/download/v$prometheus/prometheus-$prometheus.$os-$arch.tar.gz" ;;
esac
install -D "$scratch/$program" "$home/bin/$program"
echo "$home/bin/$program"
