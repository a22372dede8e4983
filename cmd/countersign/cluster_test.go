package main

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func putCSR(server *fake.Listener, name string, request sample.Request, conditions ...certv1.RequestConditionType) {
	request.Name = name
	csr, _ := request.Build()
	for _, conditionType := range conditions {
		csr.Status.Conditions = append(csr.Status.Conditions, certv1.CertificateSigningRequestCondition{
			Type: conditionType, Status: corev1.ConditionTrue, Reason: events.AutoApprovedReason,
			LastUpdateTime: metav1.NewTime(time.Now().Add(time.Hour)), // never overdue for signing
		})
	}
	server.Put(fake.CSRs, csr)
}

// startSampleCluster starts a fake API server with the objects that the transcripts expect, and writes its kubeconfig.
// The Nodes have only a loopback address, which Countersign never dials.
func startSampleCluster(kubeconfig string) *fake.Listener {
	server := fake.StartListener()
	server.SetAuthorizer(func(_ string, a *authzv1.ResourceAttributes) bool { return a.Subresource != "proxy" })
	server.Put(fake.ServiceCIDRs, &networkingv1.ServiceCIDR{
		Name: "kubernetes", Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{sample.ServiceRange}},
	})
	server.SetResponse("/api/v1/namespaces/kube-system", `{"metadata": {"uid": "cluster-uid"}}`)
	for _, path := range []string{
		"/api/v1/pods", "/api/v1/namespaces/kube-system/pods", "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
	} {
		server.SetResponse(path, "{}")
	}
	worker := sample.NewNodeWith("worker-1", "127.0.0.1")
	server.Put(fake.Nodes, worker.Build())
	server.Put(fake.Nodes, sample.NewNodeWith("ip-10-0-128-17.eu-west-1.compute.internal", "127.0.0.1").Build())
	putCSR(server, "csr-held", sample.NewNodeWith("absent", "127.0.0.1").NewServingRequest())
	putCSR(server, "csr-unsigned", worker.NewRenewalRequest(), certv1.CertificateApproved)
	putCSR(server, "csr-$(date)", sample.Node{Name: "joining"}.NewBootstrapRequest())
	putCSR(server, "worker-1", sample.Request{Kind: events.Cluster, Cluster: "edge-new", Requester: "agent"})
	server.Put(fake.ManagedClusters, &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"name": "edge-1"},
		"status": map[string]any{"conditions": []any{
			map[string]any{"type": "ManagedClusterConditionAvailable", "status": "True"},
		}},
	}})
	if err := clientcmd.WriteToFile(server.Kubeconfig, kubeconfig); err != nil {
		panic(err)
	}
	return server
}

// startScriptCluster is the script command "cluster", which starts the sample cluster and sets KUBECONFIG.
func startScriptCluster(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Setenv("KUBECONFIG", ts.MkAbs("kubeconfig"))
	ts.Defer(startSampleCluster(ts.Getenv("KUBECONFIG")).Close)
}

// erasedText matches a progress line up to the sequence that erases it, and the carriage return of a line ending.
var erasedText = regexp.MustCompile(".*\r\x1b\\[K|\r")

// runOnTerminal is the script command "terminal COLUMNS ARG...", which runs countersign on a pseudoterminal and makes
// its output the script's stdout.
func runOnTerminal(ts *testscript.TestScript, _ bool, args []string) {
	cmd := exec.Command("countersign", args[1:]...) //nolint:noctx // A script command has no context.
	cmd.Env = []string{"NO_COLOR=1", "HOME=" + ts.Getenv("HOME"), "KUBECONFIG=" + ts.Getenv("KUBECONFIG")}
	columnCount := sample.Must(strconv.ParseUint(args[0], 10, 16))
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: uint16(columnCount), Rows: 24})
	ts.Check(err)
	output, _ := io.ReadAll(terminal) // Linux returns EIO once the process has exited
	_ = cmd.Wait()                    // the script command "exits" tests exit statuses
	ts.Check(terminal.Close())
	_, err = io.WriteString(ts.Stdout(), erasedText.ReplaceAllString(string(output), ""))
	ts.Check(err)
}

func TestStatusWatchPrintsChangesUntilInterrupted(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	server := startSampleCluster(kubeconfig)
	defer server.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reader, writer := io.Pipe()
	var exitStatus int
	var command sync.WaitGroup
	command.Go(func() {
		args := []string{"countersign", "status", "--watch", "--kubeconfig", kubeconfig}
		exitStatus = executeCommand(ctx, args, nil, writer, t.Output())
		_ = writer.Close()
	})
	var summaries []string
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "nodes:") {
			continue
		}
		if summaries = append(summaries, lines.Text()); len(summaries) == 1 {
			server.Delete(fake.CSRs, "csr-held")
		} else if strings.HasSuffix(lines.Text(), "2") {
			interrupt()
		}
	}
	command.Wait()
	if exitStatus != 0 || len(summaries) < 2 || summaries[0] != "nodes: 2, pending CSRs: 3" {
		t.Errorf("exit status %d with summaries %q, expected 0 with 3 and then 2 pending CSRs", exitStatus, summaries)
	}
}
