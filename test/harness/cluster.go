package harness

import (
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

// ControlPlanePrograms lists the programs that a Cluster requires on PATH.
var ControlPlanePrograms = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl"}

// Cluster is a real etcd and API server.
type Cluster struct {
	*Harness
	Address   string // host:port
	CA        *CertificateAuthority
	APIServer *Process
	Admin     Client
	// AdminConfig and BootstrapConfig are kubeconfig paths, with an administrator's token and a bootstrap token.
	AdminConfig, BootstrapConfig string

	// AuditLog is the path of the audit log of service account requests. It is empty in a benchmark cluster.
	AuditLog string

	name                string
	etcd                *Process
	impersonatingClient *kube.Client
}

// Client combines Countersign's API client with a full clientset for all other resources.
type Client struct {
	*kube.Client
	*kubernetes.Clientset
}

// NewClient creates a client from a kubeconfig file.
func NewClient(kubeconfig string) Client {
	client := Must(kube.Connect(kube.Options{Kubeconfig: kubeconfig}))
	config := rest.CopyConfig(client.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	return Client{client, Must(kubernetes.NewForConfig(config))}
}

// ClusterOptions configures a Cluster. The zero value suits most tests.
type ClusterOptions struct {
	// Benchmark selects production settings: etcd calls fsync, and audit logging is disabled.
	Benchmark bool
	// NoAccounts skips creating Countersign's service accounts, whose roles Grants configures.
	NoAccounts bool
	Grants     deploy.Options
	// NoNodeRestriction lets a node create a CSR for another node's name, as before Kubernetes 1.31.
	NoNodeRestriction bool
}

// auditPolicy logs only service account requests. Approvals include the object, for its signerName.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Request
  userGroups: ["system:serviceaccounts"]
  resources: [{group: certificates.k8s.io, resources: [certificatesigningrequests/approval]}]
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// ListAuditLogs returns the audit log paths of all clusters of this process, including closed clusters.
func ListAuditLogs() []string {
	return Must(filepath.Glob(filepath.Join(os.Getenv(tempDirVariable), "*.audit")))
}

// NewCluster starts a control plane with kubeadm's RBAC rules for nodes and no controllers.
func (r *Harness) NewCluster(o ClusterOptions) *Cluster {
	c := &Cluster{Harness: r, Address: AllocateAddress()}
	name := "cluster" + c.Address[strings.LastIndexByte(c.Address, ':')+1:]
	c.name = name
	c.CA = r.NewCA(name + "/ca")
	serving := c.IssueServingCertificate()
	client := c.CA.IssueCertificate(name+"/kubelet-client", pkix.Name{
		CommonName: "apiserver", Organization: []string{"system:masters"},
	})
	admin := rand.Text()
	bootstrap := rand.Text()
	tokens := r.WriteFile(name+"/tokens.csv", fmt.Sprintf("%s,admin,1,system:masters\n%s,%s,2,system:bootstrappers\n",
		admin, bootstrap, sample.BootstrapUser))
	c.AdminConfig = c.WriteKubeconfig(c.Address, admin)
	c.BootstrapConfig = c.WriteKubeconfig(c.Address, bootstrap)

	etcd := "http://" + AllocateAddress()
	peers := "http://" + AllocateAddress()
	c.etcd = r.StartProcess("etcd",
		NewCommand("etcd", "--data-dir", r.Path(name, "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls",
			etcd,
			"--listen-peer-urls", peers, fmt.Sprint("--unsafe-no-fsync=", !o.Benchmark), "--log-level", "warn",
			"--quota-backend-bytes", fmt.Sprint(8<<30)))
	host, port, _ := net.SplitHostPort(c.Address)
	server := NewCommand("kube-apiserver", "--etcd-servers", etcd, "--bind-address", host, "--secure-port", port,
		"--advertise-address", host, "--endpoint-reconciler-type", "none", "--service-cluster-ip-range",
		sample.ServiceRange,
		"--tls-cert-file", serving.Cert, "--tls-private-key-file", serving.Key, "--client-ca-file", c.CA.Cert,
		"--token-auth-file", tokens,
		"--authorization-mode", "Node,RBAC", "--allow-privileged", "--delete-collection-workers", "32",
		"--service-account-issuer", "https://kubernetes.default.svc",
		"--service-account-key-file", client.Key, "--service-account-signing-key-file", client.Key,
		"--kubelet-certificate-authority", c.CA.Cert, "--kubelet-preferred-address-types", "InternalIP",
		"--kubelet-client-certificate", client.Cert, "--kubelet-client-key", client.Key)
	if !o.NoNodeRestriction {
		server = server.WithArgs("--enable-admission-plugins", "NodeRestriction")
	}
	if !o.Benchmark {
		c.AuditLog = r.Dir + name + ".audit"
		server = server.WithArgs("--audit-policy-file", r.WriteFile(name+"/audit.yaml", auditPolicy),
			"--audit-log-path",
			c.AuditLog)
		server.Env = []string{"GOGC=300"}
	}
	c.APIServer = r.StartProcess("kube-apiserver", server)
	c.Admin = NewClient(c.AdminConfig)
	c.impersonatingClient = newImpersonatingClient(c.Admin)
	c.WaitForReady()
	c.CreateObjects(string(sample.RBACManifest))
	if !o.NoAccounts {
		c.ApplyRBAC(o.Grants)
	}
	return c
}

// IssueServingCertificate writes the API server's serving certificate with additional SANs. A running API server
// reloads it.
func (c *Cluster) IssueServingCertificate(names ...string) KeyPair {
	return c.CA.IssueCertificate(c.name+"/apiserver", pkix.Name{CommonName: "apiserver"},
		slices.Concat(sample.APIServerNames, names)...)
}

// SnapshotEtcd copies etcd's data directory and returns a function that restores it. Both operations restart etcd and
// the API server.
func (c *Cluster) SnapshotEtcd() (restore func()) {
	data := c.Path(c.name, "etcd")
	snapshot := c.Path(rand.Text())
	copyOffline := func(from, to string) {
		c.APIServer.Kill()
		c.etcd.Kill()
		CheckError(os.RemoveAll(to))
		c.RunCommand(NewCommand("cp", "-a", from, to))
		c.etcd.Restart()
		c.APIServer.Restart()
		c.WaitForReady()
	}
	copyOffline(data, snapshot)
	return func() { copyOffline(snapshot, data) }
}

// WaitForReady waits until the API server is ready and has created the system namespaces and the kubernetes Service.
func (c *Cluster) WaitForReady() {
	c.WaitFor("the API server", func() error {
		Must(c.Admin.RESTClient().Get().AbsPath("/readyz").DoRaw(c.Ctx))
		for _, namespace := range []string{"kube-node-lease", "kube-system", "default"} {
			Must(c.Admin.CoreV1().Namespaces().Get(c.Ctx, namespace, metav1.GetOptions{}))
		}
		Must(c.Admin.CoreV1().Services("default").Get(c.Ctx, "kubernetes", metav1.GetOptions{}))
		return nil
	})
}

// ApplyRBAC applies the output of countersign rbac, and waits until the authorizer enforces it.
func (c *Cluster) ApplyRBAC(o deploy.Options) {
	o.Namespace = metav1.NamespaceSystem
	apply := c.NewKubectl("apply", "--server-side", "--validate=false", "-f", "-")
	apply.Stdin = strings.NewReader(c.RunCommand(NewCountersignCommand(c.AdminConfig, "rbac",
		fmt.Sprint("--ocm=", o.OCM), fmt.Sprint("--proxy=", o.Proxy), fmt.Sprint("--okd=", o.OKD),
		fmt.Sprint("--webhook=", o.Webhook), "--machine-api="+o.MachineAPI, "--machine-namespace="+o.MachineNamespace,
		"--kubelet-ca-configmap="+o.KubeletCA)))
	c.RunCommand(apply)
	for _, account := range Must(deploy.NewRegistry(o)).ListAccounts() {
		client := Must(kube.Connect(kube.Options{Kubeconfig: c.WriteAccountKubeconfig(account.Name)}))
		c.WaitFor("the permissions of "+account.Name, func() error {
			return deploy.RequireGrants(c.Ctx, client, account.Name, account.Grants)
		})
	}
}

// WriteKubeconfig writes a kubeconfig with this server address and bearer token, and returns its path.
func (c *Cluster) WriteKubeconfig(address, token string) string {
	config := clientcmdapi.NewConfig()
	config.Clusters["test"] = &clientcmdapi.Cluster{
		Server: "https://" + address, CertificateAuthorityData: Must(os.ReadFile(c.CA.Cert)),
	}
	config.AuthInfos["test"] = &clientcmdapi.AuthInfo{Token: token}
	config.Contexts["test"], config.CurrentContext = &clientcmdapi.Context{Cluster: "test", AuthInfo: "test"}, "test"
	return c.WriteFile(rand.Text()+".kubeconfig", string(Must(clientcmd.Write(*config))))
}

// CreateToken requests a token for a service account in kube-system.
func (c *Cluster) CreateToken(account string) string {
	request := &authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{ExpirationSeconds: new(int64(6 * 3600))}}
	return Must(c.Admin.CoreV1().ServiceAccounts(metav1.NamespaceSystem).CreateToken(c.Ctx, account, request,
		metav1.CreateOptions{})).Status.Token
}

// WriteAccountKubeconfig writes a kubeconfig for a service account in kube-system, and returns its path.
func (c *Cluster) WriteAccountKubeconfig(account string) string {
	return c.WriteKubeconfig(c.Address, c.CreateToken(account))
}

// NewCountersignCommand returns a countersign command with KUBECONFIG set to kubeconfig.
func NewCountersignCommand(kubeconfig string, args ...string) Command {
	return Command{Args: slices.Concat([]string{GetBinaryPath()}, args), Env: []string{"KUBECONFIG=" + kubeconfig}}
}

// NewCommandAs returns a countersign command that authenticates as the service account.
func (c *Cluster) NewCommandAs(account string, args ...string) Command {
	return c.NewCommandVia(c.Address, account, args...)
}

// NewCommandVia returns a countersign command that authenticates as the service account and connects to the API server
// through the proxy at address.
func (c *Cluster) NewCommandVia(address, account string, args ...string) Command {
	return NewCountersignCommand(c.WriteKubeconfig(address, c.CreateToken(account)), args...)
}

// StartService starts a long-running countersign subcommand as its service account, and waits for its "started" log
// line.
func (c *Cluster) StartService(command string, args ...string) *Process {
	account := deploy.AllInOne
	if command != "run" {
		account += "-" + command
	}
	p := c.StartProcess(command, c.NewCommandAs(account, command).WithArgs(args...))
	p.WaitForLog(`"started"`)
	return p
}

// NewKubectl returns a kubectl command that authenticates as the administrator.
func (c *Cluster) NewKubectl(args ...string) Command {
	return NewCommand("kubectl", "--kubeconfig", c.AdminConfig).WithArgs(args...)
}

// CreateObjects creates the objects in a YAML manifest.
func (c *Cluster) CreateObjects(manifest string) {
	create := c.NewKubectl("create", "--validate=false", "-f", "-")
	create.Stdin = strings.NewReader("---\n" + manifest)
	c.RunCommand(create)
}

// StartControllers starts kube-controller-manager with only the comma-separated controllers in names.
func (c *Cluster) StartControllers(names string, flags ...string) *Process {
	return c.StartProcess("kube-controller-manager",
		c.NewControllerManagerCommand(c.AdminConfig, names).WithArgs(flags...))
}

// NewControllerManagerCommand returns a kube-controller-manager command with high client rate limits.
func (c *Cluster) NewControllerManagerCommand(kubeconfig, names string) Command {
	return NewCommand("kube-controller-manager", "--kubeconfig", kubeconfig, "--controllers", names,
		"--leader-elect=false",
		"--secure-port", "0",
		"--cluster-signing-cert-file", c.CA.Cert, "--cluster-signing-key-file", c.CA.Key, "--root-ca-file", c.CA.Cert,
		"--kube-api-qps", "10000", "--kube-api-burst", "10000")
}

// AutoApproveBootstrap lets kube-controller-manager approve any bootstrap token's request, as kubeadm does.
func (c *Cluster) AutoApproveBootstrap() {
	c.RunCommand(c.NewKubectl("create", "clusterrolebinding", "auto-approve-bootstrap", "--group",
		"system:bootstrappers",
		"--clusterrole", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"))
}
