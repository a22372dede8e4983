name: ci
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions:
  contents: read

# go-version-file would install the exact patch in go.mod, so each job requests the latest patch of that minor version.
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v7
      with: {fetch-depth: 0} # the upgrade test builds the last release
    - uses: actions/setup-go@v7
      with: {go-version: "1.27", check-latest: true}
    - uses: mamba-org/setup-micromamba@v3
    # A real kubelet requires root.
    - run: sudo --preserve-env env "PATH=$PATH" .ci/run

  # Each of these checks compiles every dependency again, which would take .ci/run past its time limit.
  race-and-macos:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v7
    - uses: actions/setup-go@v7
      with: {go-version: "1.27", check-latest: true}
    - uses: mamba-org/setup-micromamba@v3
    - run: sudo --preserve-env env "PATH=$PATH" CI=true make race
    - run: sudo --preserve-env env "PATH=$PATH" GOOS=darwin GOARCH=arm64 go vet ./cmd/... ./deploy ./events/... ./publisher/... ./worker/...

  kubernetes:
    strategy:
      fail-fast: false
      matrix:
        minor: ["1.35", "1.36", "1.37", "1.38"]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v7
      with: {fetch-depth: 0}
    - uses: actions/setup-go@v7
      with: {go-version: "1.27", check-latest: true}
    - uses: mamba-org/setup-micromamba@v3
    - name: Download the latest patch release of Kubernetes ${{ matrix.minor }}
      env:
        MINOR: ${{ matrix.minor }}
      run: |
        version=$(curl -fsSL --retry 3 "https://dl.k8s.io/release/stable-$MINOR.txt")
        mkdir "$RUNNER_TEMP/kubernetes"
        cd "$RUNNER_TEMP/kubernetes"
        for binary in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubeadm kubectl; do
          url=https://dl.k8s.io/release/$version/bin/linux/amd64/$binary
          curl -fsSL --retry 3 -O "$url"
          checksum=$(curl -fsSL --retry 3 "$url.sha256")
          sha256sum --check <<<"$checksum  $binary"
          chmod +x "$binary"
        done
    # TestKubeadm's cluster configuration has been run only with kubeadm 1.34, so only the test job runs it.
    # -run disables the check for unused grants, which requires every test.
    - run: >-
        sudo --preserve-env env "PATH=$PATH"
        make test KUBERNETES_BIN="$RUNNER_TEMP/kubernetes" TESTFLAGS="-run . -skip ^TestKubeadm"

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, race-and-macos, kubernetes]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write # cosign signs with this workflow's OIDC identity
    steps:
    - uses: actions/checkout@v7
    - uses: actions/setup-go@v7
      with: {go-version: "1.27", check-latest: true}
    - uses: mamba-org/setup-micromamba@v3
    - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      env:
        GH_TOKEN: ${{ github.token }}
    - run: make release REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" VERSION="${GITHUB_REF_NAME#v}" REKOR_UPLOAD=true
    - run: gh release create "$GITHUB_REF_NAME" --draft dist/release/*
      env:
        GH_TOKEN: ${{ github.token }}
