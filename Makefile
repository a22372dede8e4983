VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
IMAGE ?= countersign
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
ARCHITECTURES ?= amd64 arm64
SEEDS ?= 1
# The end-to-end tests mostly wait, so they start first, and the other packages run beside them.
PACKAGES ?= ./test/e2e ./...

# KUBERNETES_BIN is a directory of Kubernetes binaries to test with. Without it, test/tools.sh installs $(KUBERNETES).
ifdef KUBERNETES_BIN
override KUBERNETES_BIN := $(abspath $(KUBERNETES_BIN))
override KUBERNETES := $(shell '$(KUBERNETES_BIN)/kube-apiserver' --version | sed -n 's/^Kubernetes v//p')
ifeq ($(KUBERNETES),)
$(error invalid KUBERNETES_BIN "$(KUBERNETES_BIN)": expected a directory that contains kube-apiserver)
endif
endif
KUBERNETES ?= 1.34.3
export KUBERNETES KUBERNETES_BIN

export PATH := $(or $(KUBERNETES_BIN),$(CURDIR)/.cache/kubernetes-$(KUBERNETES)/bin):$(PATH):$(CURDIR)/.cache/tools/bin:$(CURDIR)/.cache/tools-debian/usr/bin
export CGO_ENABLED ?= 0
export GOFLAGS += -trimpath

UNIT_PACKAGES := ./cmd/... ./deploy ./events/... ./publisher/... ./worker/...
CLUSTER_TOOLS := etcd kubernetes containerd
RELEASE_FLAGS := -ldflags '-s -w -X main.release=$(VERSION)'

.PHONY: help build demo unit test race lint generate chaos soak fuzz bench image push dist release tools FORCE

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

build: ## Build bin/countersign
	go build -o bin/countersign ./cmd/countersign

demo: ## Run the demo on a temporary control plane
	@test/tools.sh $(CLUSTER_TOOLS)
	@go build -o .cache/bin/demo ./test/demo
	@.cache/bin/demo

tools: ## Install the test dependencies into .cache
	@test/tools.sh $(CLUSTER_TOOLS) helm promtool prometheus openssl docker-compose actionlint cosign docker-registry cni nft ip curl

unit: ## Run the tests that require only Go: no cluster, root or external tool
	go test -short -timeout 20m $(TESTFLAGS) $(UNIT_PACKAGES)

test: tools ## Run the unit and end-to-end tests: KUBERNETES=VERSION or KUBERNETES_BIN=DIR selects Kubernetes
	go test -count 1 -parallel 4 -timeout 40m $(TESTFLAGS) $(PACKAGES)

# The race detector requires cgo.
race: ## Run the unit tests and a multi-process load test with the race detector
	CGO_ENABLED=1 go build -race -o .cache/race/countersign ./cmd/countersign
	CGO_ENABLED=1 $(MAKE) unit TESTFLAGS=-race
	HARNESS_BINARY=$(CURDIR)/.cache/race/countersign $(MAKE) test PACKAGES=./test/e2e TESTFLAGS='-run ^TestPublishersAndWorkersShareQueue'

# golangci-lint cannot analyze code for a newer Go version than it was built with, so it is built from source.
lint: ## Run go vet, golangci-lint and actionlint
	@test/tools.sh actionlint
	go vet ./...
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0 run
	actionlint

generate: tools ## Update the generated files: schemas, references, the chart's roles, the plain manifest
	GENERATE=1 go test -count 1 -run '^TestGenerated' ./events ./worker/... ./deploy ./cmd/...

chaos: ## Inject random faults and check the invariants: SEEDS="1 2 3" or SEEDS=1-20
	@test/tools.sh $(CLUSTER_TOOLS)
	go test -count 1 -parallel 4 -timeout 0 -v -run '^TestChaos' ./test/e2e -seeds '$(SEEDS)' -faults 12

soak: ## Run with node churn for 30 minutes, and report resource growth
	@test/tools.sh $(CLUSTER_TOOLS)
	go run ./test/bench -only soak

fuzz: ## Fuzz each parser for 30 seconds
	@grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z]*' cmd events worker | sed 's|/[^/]*:func | |' | \
		while read -r package name; do go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),30s) ./$$package || exit 1; done

bench: ## Benchmark against kube-controller-manager, and write the figures in the README and docs
	@test/tools.sh $(CLUSTER_TOOLS)
	go run ./test/bench $(BENCHFLAGS)

dist/%/countersign: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) go build $(RELEASE_FLAGS) -o $(@D)/ ./cmd/countersign

image: $(ARCHITECTURES:%=dist/linux-%/countersign) ## Build the image into dist, without a container engine
	go run ./deploy/image/build -image $(IMAGE):$(VERSION) $(ARCHITECTURES)

push: $(ARCHITECTURES:%=dist/linux-%/countersign) ## Build the image and push it: IMAGE=REGISTRY/countersign
	go run ./deploy/image/build -push -image $(IMAGE):$(VERSION) $(ARCHITECTURES)

dist: $(PLATFORMS:%=dist/%/countersign) ## Build the release archives and their checksums into dist
	cd dist && rm -f countersign_* && \
		for platform in $(PLATFORMS); do tar -czf countersign_$(VERSION)_$$platform.tar.gz -C $$platform $$(ls $$platform) || exit 1; done && \
		shasum -a 256 countersign_* >checksums.txt

release: dist $(ARCHITECTURES:%=dist/linux-%/countersign) ## Push and sign the image and the chart: REGISTRY=HOST/OWNER COSIGN_FLAGS='--key FILE'
	@test/tools.sh helm cosign
	deploy/release.sh '$(REGISTRY)' '$(VERSION)' $(ARCHITECTURES)
