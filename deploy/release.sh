#!/usr/bin/env bash
# Pushes the image and a chart that pins it by digest, signs both, and writes the release assets to dist/release.
# Usage, from make release: release.sh REGISTRY VERSION ARCHITECTURE...
#   COSIGN_FLAGS   flags for cosign sign, such as --key FILE
#   REKOR_UPLOAD   true publishes the signatures in the public Rekor transparency log, as keyless signing requires
set -euo pipefail
registry=${1:?REGISTRY is required: expected HOST/OWNER}
version=$2
shift 2

read -ra cosign_flags <<<"${COSIGN_FLAGS:-}"
case ${REKOR_UPLOAD:-false} in
true) ;;
false)
  : "${COSIGN_FLAGS:?set it to --key FILE, or set REKOR_UPLOAD=true for keyless signing}"
  # Even with a key, cosign uploads to Rekor by default. This signing config lists no Sigstore service.
  cosign_flags+=(--signing-config deploy/signing-config.json)
  ;;
*) echo "invalid REKOR_UPLOAD \"$REKOR_UPLOAD\": expected true or false" >&2 && exit 1 ;;
esac

output_directory=dist/release
rm -rf $output_directory dist/chart
mkdir -p $output_directory

image=$(go run ./deploy/image/build -push -image "$registry/countersign:$version" "$@" | tail -n 1)

cp -R deploy/chart dist/chart
printf 'annotations:\n  countersign.internal/image: %s\n' "$image" >>dist/chart/Chart.yaml
helm package dist/chart --version "$version" --app-version "$version" --destination $output_directory >/dev/null
push_output=$(helm push "$output_directory/countersign-$version.tgz" "oci://$registry/charts" 2>&1) || { echo "$push_output" >&2 && exit 1; }
chart=$registry/charts/countersign@$(sed -n 's/^Digest: //p' <<<"$push_output")

for reference in "$image" "$chart"; do
  cosign sign --yes "${cosign_flags[@]}" "$reference"
done

helm template countersign "$output_directory/countersign-$version.tgz" --namespace kube-system --kube-version 1.30.0 >$output_directory/countersign.yaml
go run ./deploy/sbom "dist/linux-$1/countersign" "$version" >$output_directory/countersign.cdx.json
cp dist/countersign_*.tar.gz $output_directory
(cd $output_directory && shasum -a 256 countersign* >checksums.txt)
printf '%s\n' "$image" "$chart"
