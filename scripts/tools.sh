#!/usr/bin/env bash
# Prints the path of a program that the tests or the demo need, installing it under .tools if need be.
# It needs no root, and changes nothing of the system. KUBERNETES=1.x.y chooses the control plane's release.
# Usage: scripts/tools.sh etcd|kube-apiserver|kube-controller-manager|kubectl|helm|golangci-lint|prometheus|promtool|chromium
set -euo pipefail

program=${1:?name a program}
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
kubernetes=${KUBERNETES:-$(<"$(dirname "$0")/kubernetes-version")}
etcd=3.6.5 helm=4.2.0 lint=2.12.2 prometheus=3.5.0
os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH)
conda_packages=() debian_packages=() advice="Put it at"

found() { if [ -x "$1" ]; then echo "$1" && exit; fi; }
found_on_path() { for name; do found "$(command -v "$name" || true)"; done; }
fail() { echo "tools.sh: $*" >&2 && exit 1; }

case $program in
etcd | kube-apiserver | kube-controller-manager | kubectl)
	[[ $kubernetes =~ ^1\.[0-9]+\.[0-9]+$ ]] || fail "KUBERNETES is \"$kubernetes\", but must be a release such as 1.30.3."
	# KUBEBUILDER_ASSETS may hold any release, so it cannot stand in for one that was asked for.
	if [ -n "${KUBEBUILDER_ASSETS:-}" ] && [ -z "${KUBERNETES:-}" ]; then found "$KUBEBUILDER_ASSETS/$program"; fi
	home=$tools/kubernetes-$kubernetes
	conda_packages=("kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd)
	;;
helm) home=$tools/helm-$helm conda_packages=("kubernetes-helm=$helm") ;;
golangci-lint) home=$tools/golangci-lint-$lint conda_packages=("golangci-lint=$lint") ;;
prometheus | promtool)
	found_on_path "$program"
	# conda-forge's package lacks promtool.
	home=$tools/prometheus debian_packages=(prometheus)
	advice="Install Prometheus with its promtool on PATH, or put it at"
	;;
chromium)
	found_on_path chromium chromium-browser google-chrome chromium-headless-shell
	home=$tools/chromium debian_packages=(chromium-headless-shell chromium-common fonts-dejavu-core)
	advice="Install Chromium or Google Chrome on PATH, or link to it from"
	;;
*) fail "$program is not one of the programs that it knows." ;;
esac

from_conda() {
	local conda
	[ ${#conda_packages[@]} -gt 0 ] || return
	conda=$(command -v micromamba || command -v mamba || command -v conda) || return
	"$conda" create --yes --quiet --prefix "$home" --override-channels --channel conda-forge "${conda_packages[@]}"
}

# Unpacks the packages, and those of their dependencies that the system lacks. apt reads the system's sources,
# but keeps its lists and downloads in the scratch directory, and runs none of the system's hooks.
from_debian() {
	[ ${#debian_packages[@]} -gt 0 ] && command -v apt-get >/dev/null || return
	mkdir -p "$scratch/lists/partial" "$scratch/archives/partial"
	cat >"$scratch/apt.conf" <<-END
		Dir::State::Lists "$scratch/lists";
		Dir::Cache "$scratch";
		Debug::NoLocking true;
		APT::Sandbox::User "$(id -un)";
		#clear APT::Update;
	END
	local apt=(apt-get -qq --config-file "$scratch/apt.conf") package
	# A source that does not answer matters only if the packages are then missing.
	"${apt[@]}" update || true
	"${apt[@]}" install --download-only --reinstall --no-install-recommends "${debian_packages[@]}" || return
	for package in "$scratch"/archives/*.deb; do dpkg-deb --extract "$package" "$home" || return; done
	mkdir -p "$home/bin"
	case $program in
	chromium) write_chromium_launcher ;;
	*) ln -sf ../usr/bin/prometheus ../usr/bin/promtool "$home/bin" ;;
	esac
}

# The launcher points Chromium to the unpacked libraries and fonts.
write_chromium_launcher() {
	cat >"$home/fonts.conf" <<-'END'
		<fontconfig>
		<dir prefix="relative">usr/share/fonts</dir>
		<cachedir prefix="xdg">fontconfig</cachedir>
		</fontconfig>
	END
	cat >"$scratch/chromium" <<-'END'
		#!/bin/sh
		home=$(cd "$(dirname "$0")/.." && pwd) libraries=lib/$(uname -m)-linux-gnu
		export LD_LIBRARY_PATH="$home/$libraries:$home/usr/$libraries:$home/usr/$libraries/pulseaudio"
		export FONTCONFIG_FILE="$home/fonts.conf" XDG_CACHE_HOME="$home/cache"
		exec "$home/usr/lib/chromium/chromium-headless-shell" "$@"
	END
	install "$scratch/chromium" "$home/bin"
}

fetch() { curl --fail --silent --show-error --location "$1"; }
unpack() { fetch "$1" | tar -xz -C "$scratch" --strip-components=1; }

from_release() {
	case $program in
	etcd) unpack "https://github.com/etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-$os-$arch.tar.gz" ;;
	kube*) fetch "https://dl.k8s.io/release/v$kubernetes/bin/$os/$arch/$program" >"$scratch/$program" ;;
	helm) unpack "https://get.helm.sh/helm-v$helm-$os-$arch.tar.gz" ;;
	golangci-lint) unpack "https://github.com/golangci/golangci-lint/releases/download/v$lint/golangci-lint-$lint-$os-$arch.tar.gz" ;;
	prom*) unpack "https://github.com/prometheus/prometheus/releases/download/v$prometheus/prometheus-$prometheus.$os-$arch.tar.gz" ;;
	*) false ;;
	esac && install -D "$scratch/$program" "$home/bin/$program"
}

mkdir -p "$tools"
exec 9>"$home.lock" && flock 9
found "$home/bin/$program"
echo "installing $program under $home" >&2
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
for source in from_conda from_debian from_release; do
	if "$source" >&2; then found "$home/bin/$program"; fi
done
fail "$program could not be installed. $advice $home/bin/$program."
