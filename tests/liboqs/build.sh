#!/usr/bin/env bash
# Builds PREFIX/lib/liboqs.so for tests and benchmarks. Needs cargo, cmake, a C compiler and python3.
# Not for deployments: this is liboqs 0.13.0, with an HQC that has a known flaw.
set -euo pipefail

mkdir -p "${1:?usage: build.sh PREFIX}/lib"
prefix=$(cd "$1" && pwd)
here=$(cd "$(dirname "$0")" && pwd)
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

kems=(
    KEM_ml_kem_{512,768,1024}
    KEM_frodokem_{640,976,1344}_aes
    KEM_hqc_{128,192,256}
    KEM_bike_l{1,3,5}
    KEM_ntruprime_sntrup761
    KEM_classic_mceliece_{348864,460896}
)

crate=$(cargo metadata --locked --format-version 1 --manifest-path "$here/Cargo.toml" | python3 -c '
import json, os, sys
[crate] = [package for package in json.load(sys.stdin)["packages"] if package["name"] == "oqs-sys"]
print(os.path.dirname(crate["manifest_path"]))')

"${CC:-cc}" -c -fPIC -o "$build/shim.o" "$here/shim.c"

# OQS_DIST_BUILD picks the code for the CPU at run time, so the result can be cached across machines.
# HQC is off by default, and listing it in OQS_MINIMAL_BUILD does not turn it on.
cmake -S "$crate/liboqs" -B "$build" --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_SHARED_LINKER_FLAGS="$build/shim.o" \
    -DBUILD_SHARED_LIBS=ON \
    -DOQS_BUILD_ONLY_LIB=ON \
    -DOQS_DIST_BUILD=ON \
    -DOQS_USE_OPENSSL=OFF \
    -DOQS_ENABLE_KEM_HQC=ON \
    -DOQS_MINIMAL_BUILD="$(IFS=';' && echo "${kems[*]}")"
cmake --build "$build" --target oqs --parallel "$(getconf _NPROCESSORS_ONLN)" >/dev/null

# Renamed into place, so that an interrupted run leaves nothing that looks finished.
library=liboqs.so
[[ $(uname) == Darwin ]] && library=liboqs.dylib
cp -L "$build/lib/$library" "$prefix/lib/$library.partial"
mv "$prefix/lib/$library.partial" "$prefix/lib/$library"
echo "Built $prefix/lib/$library"
