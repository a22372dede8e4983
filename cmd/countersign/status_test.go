package main

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func TestStatusListsNodesOnlyForPendingCSRs(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	server := startSampleCluster(kubeconfig)
	defer server.Close()
	var listCount atomic.Int32
	server.SetInterceptor(func(_ http.ResponseWriter, r *http.Request) bool {
		if query := r.URL.Query(); r.URL.Path == string(fake.Nodes) && query.Has("limit") && query.Get("limit") != "1" {
			listCount.Add(1)
		}
		return false
	})
	assertStatus := func(expected string) {
		t.Helper()
		var output strings.Builder
		args := []string{"countersign", "status", "--kubeconfig", kubeconfig}
		exitStatus := executeCommand(t.Context(), args, nil, &output, t.Output())
		if exitStatus != 0 || !strings.Contains(output.String(), expected) {
			t.Errorf("exit status %d with output %q, expected 0 with %q", exitStatus, output.String(), expected)
		}
	}
	for _, name := range []string{"csr-held", "csr-$(date)", "worker-1"} {
		server.Delete(fake.CSRs, name)
	}
	assertStatus("nodes: 2, pending CSRs: 0")
	if count := listCount.Load(); count != 0 {
		t.Errorf("%d lists of all Nodes without a pending CSR, expected 0", count)
	}

	putCSR(server, "csr-valid", sample.NewNodeWith("worker-1", "127.0.0.1").NewRenewalRequest())
	assertStatus("NotDecidedYet: 1")
	if count := listCount.Load(); count != 1 {
		t.Errorf("%d lists of all Nodes with a pending CSR, expected 1", count)
	}
}
