package e2e

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestKubeletJoinsWithNodeCredential(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		w.StartControllers("csrsigning")
		service := w.StartService("run")
		host.Bootstrap = w.WriteFile("bootstrap.conf", "")
		harness.CheckError(os.Chmod(host.Bootstrap, 0o644)) //nolint:gosec // The command must restrict this mode.
		result := w.assertExit(0,
			harness.NewCountersignCommand(w.AdminConfig, "bootstrap", "--node", host.Name, "--file", host.Bootstrap),
			"the token expires at")
		assertEqual(t, "kubeconfig file mode", harness.Must(os.Stat(host.Bootstrap)).Mode().Perm(), 0o600)
		nodeClient := harness.NewClient(host.Bootstrap)

		otherCSR, _ := sample.Node{Name: "another"}.NewBootstrapRequest().Build()
		otherCSR = harness.Must(nodeClient.CertificatesV1().CertificateSigningRequests().Create(w.Ctx, otherCSR,
			metav1.CreateOptions{}))
		w.waitForHistory(otherCSR.Name, "hold:CredentialOfAnotherNode,NodeNotExpected")
		host.StartKubelet()
		w.assertNodeJoins(host, events.ProbeTLS)
		if strings.Contains(result.String()+service.ReadLog(), nodeClient.Config.BearerToken) {
			t.Error("the token was logged")
		}

		// A service account in the namespace is not authorized without the binding.
		w.RunCommand(w.NewKubectl("delete", "clusterrolebinding", "countersign:named-node"))
		forged := sample.Node{Name: "forged"}.NewBootstrapRequest()
		forged.Requester = "system:serviceaccount:countersign-bootstrap:forged"
		forged.Groups = []string{"apps", "system:serviceaccounts:countersign-bootstrap"}
		w.waitForHistory(w.SubmitCSR(forged).Name, "hold:NotAuthorized")

		// Without --node, the request is held until the node is passed to approve.
		second := harness.NewHost(w.Cluster, "real-2")
		second.Bootstrap = w.WriteFile("any.conf",
			w.RunCommand(harness.NewCountersignCommand(w.AdminConfig, "bootstrap")))
		second.StartKubelet()
		held := w.waitForOutcome(events.Decided, second.Name, events.Bootstrap)
		// A kubelet that restarts with the same key gets its existing CSR.
		w.assertExit(0, harness.NewCommand("kubectl", "--kubeconfig", second.Bootstrap, "get", "csr", held.Data.CSR),
			"Pending")
		w.assertExit(0, w.newApproveCommand(second.Name), "approved bootstrap CSR")
	})
}

func TestBootstrapKubeconfigUsesPublishedEndpoint(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		path := w.Path("bootstrap.conf")
		command := harness.NewCountersignCommand(w.AdminConfig, "bootstrap", "--file", path)
		assertCluster := func(expectedServer, expectedCAPath string, flags ...string) {
			t.Helper()
			w.RunCommand(command.WithArgs(flags...))
			actual := harness.Must(clientcmd.LoadFromFile(path)).Clusters["cluster"]
			assertEqual(t, "server URL", actual.Server, expectedServer)
			assertEqual(t, "CA", string(actual.CertificateAuthorityData),
				string(harness.Must(os.ReadFile(expectedCAPath))))
		}
		assertCluster("https://"+w.Address, w.CA.Cert)

		// The CAs differ when the operator connects through a TLS-terminating proxy.
		publishedCA := w.NewCA("published-ca")
		kubeconfig := harness.Must(clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
			"": {Server: "https://api.example:6443",
				CertificateAuthorityData: harness.Must(os.ReadFile(publishedCA.Cert))},
		}}))
		w.WaitFor("ConfigMap cluster-info to be created", func() error {
			_, err := w.Admin.CoreV1().ConfigMaps(metav1.NamespacePublic).Create(w.Ctx, &corev1.ConfigMap{
				Name: "cluster-info", Data: map[string]string{"kubeconfig": string(kubeconfig)},
			}, metav1.CreateOptions{})
			return err
		})
		assertCluster("https://api.example:6443", publishedCA.Cert)
		assertCluster("https://other.example", w.CA.Cert, "--server", "https://other.example")
		w.assertExit(0, command.WithArgs("--node", "worker-1", "--kubeadm"))
		assertContains(t, string(harness.Must(os.ReadFile(path))),
			"kubeadm join api.example:6443 --node-name worker-1 ")

		// An invalid ConfigMap is an error, not a reason to use the operator's URL.
		w.RunCommand(w.NewKubectl("-n", "kube-public", "patch", "configmap", "cluster-info", "-p",
			`{"data": {"kubeconfig": "["}}`))
		w.assertError(command, "kube-public/cluster-info", "--server")
	})
}
