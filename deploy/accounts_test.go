package deploy

import (
	"slices"
	"strings"
	"testing"

	"github.com/countersign/countersign/test/sample"
)

func TestRegistryRejectsDuplicateNameOrRole(t *testing.T) {
	registry := sample.Must(NewRegistry(Options{Namespace: "ops"}))
	for _, account := range []Account{{Name: Worker, Role: "new"}, {Name: "new", Role: workerRole}} {
		if err := registry.registerAccount(account); err == nil || !strings.Contains(err.Error(), Worker) {
			t.Errorf("register %+v: expected an error that names %q, got %v", account, Worker, err)
		}
	}
	if _, err := registry.LookupAccount("new"); err == nil || !strings.Contains(err.Error(), NodeBootstrapper) {
		t.Errorf(`look up "new": expected an error that lists the accounts, got %v`, err)
	}
}

func TestDefaultRolesOmitOptInGrants(t *testing.T) {
	for _, account := range sample.Must(NewRegistry(Options{Namespace: "ops"})).ListAccounts() {
		manifest := string(sample.Must(MarshalManifest(account.BuildObjects())))
		for _, optIn := range []string{"nodes/proxy", "kubernetes.io/kube-apiserver-client\n"} {
			if strings.Contains(manifest, optIn) {
				t.Errorf("account %q has the opt-in grant %q by default", account.Name, optIn)
			}
		}
	}
}

func TestStartupDoesNotRequireHighWaterMarkLease(t *testing.T) {
	isLeaseGrant := func(grant Grant) bool { return grant.Namespace == "ops" && grant.Resources[0] == "leases" }
	account := sample.Must(sample.Must(NewRegistry(Options{Namespace: "ops"})).LookupAccount(AllInOne))
	if !slices.ContainsFunc(account.Grants, isLeaseGrant) {
		t.Errorf("account %q has no grant for Lease %q", AllInOne, HighWaterMarkLease)
	}
	if slices.ContainsFunc(account.RequiredGrants(false), isLeaseGrant) {
		t.Errorf("account %q requires a grant for Lease %q at startup", AllInOne, HighWaterMarkLease)
	}
}
