package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/test/generated"
	"github.com/countersign/countersign/test/sample"
)

// runCommand returns the combined output of the command args. It skips the test with -short, or outside CI if the
// program is not installed.
func runCommand(t *testing.T, args ...string) (string, error) {
	t.Helper()
	if testing.Short() {
		t.Skipf("make unit does not run %s", args[0])
	}
	if _, err := exec.LookPath(args[0]); err != nil && os.Getenv("CI") == "" {
		t.Skipf("%v: make test installs it", err)
	}
	out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
	return string(out), err
}

func renderChart(t *testing.T, namespace string, flags ...string) string {
	t.Helper()
	out, err := runCommand(t, append([]string{"helm", "template", "countersign", "chart", "--kube-version", "1.34.0",
		"-n", namespace}, flags...)...)
	if err != nil {
		t.Fatal(err, out)
	}
	return out
}

func TestGeneratedChartRoles(t *testing.T) {
	type grant struct {
		When      string            `json:"when"`
		Namespace string            `json:"namespace"`
		Rule      rbacv1.PolicyRule `json:"rule"`
	}
	type role struct {
		Name   string  `json:"name"`
		Grants []grant `json:"grants"`
	}
	allOptions := Options{
		Namespace: "RELEASE_NAMESPACE", OCM: true, Proxy: true, Webhook: true, MachineAPI: "MACHINE_API",
		MachineNamespace: "MACHINE_NAMESPACE", KubeletCA: "CA_NAMESPACE/CA_NAME", OKD: true,
	}
	disableOption := map[string]func(*Options){
		"ocm": func(o *Options) { o.OCM = false }, "proxy": func(o *Options) { o.Proxy = false },
		"webhook": func(o *Options) { o.Webhook = false }, "machines": func(o *Options) { o.MachineAPI = "" },
		"kubeletCA": func(o *Options) { o.KubeletCA = "" }, "okd": func(o *Options) { o.OKD = false },
	}
	roles := map[string]role{}
	for _, account := range sample.Must(NewRegistry(allOptions)).ListAccounts() {
		r := role{Name: account.Role}
		for _, g := range account.Grants {
			when := "always"
			for option, disable := range disableOption {
				options := allOptions
				disable(&options)
				remaining := sample.Must(sample.Must(NewRegistry(options)).LookupAccount(account.Name)).Grants
				if !slices.ContainsFunc(remaining, func(other Grant) bool { return reflect.DeepEqual(other, g) }) {
					when = option
				}
			}
			r.Grants = append(r.Grants, grant{when, g.Namespace, g.PolicyRule})
		}
		if account.Name != NodeBootstrapper {
			roles[account.Name] = r
		}
	}
	generated.CheckFile(t, "chart/files/roles.yaml",
		append([]byte("# Generated from deploy/roles.go by make generate.\n"), sample.Must(yaml.Marshal(roles))...))
}

func TestGeneratedManifest(t *testing.T) {
	// Blank lines in the output vary between Helm versions.
	lines := slices.DeleteFunc(strings.Split(renderChart(t, "kube-system"), "\n"), func(line string) bool {
		return strings.TrimSpace(line) == ""
	})
	generated.CheckFile(t, "countersign.yaml",
		[]byte("# Generated from deploy/chart, with its default values, by make generate.\n"+strings.Join(lines, "\n")+
			"\n"))
}

func TestChartRolesMatchRegistry(t *testing.T) {
	for _, c := range []struct {
		options  Options
		accounts []string
		flags    []string
	}{
		{Options{Namespace: "kube-system"}, []string{AllInOne, Auditor}, nil},
		{Options{Namespace: "default", OCM: true, Webhook: true}, []string{AllInOne, Auditor}, []string{
			"--set", "rbac.ocm=true,webhook.enabled=true,storage=volume",
		}},
		{
			Options{
				Namespace: "ops", Proxy: true, MachineAPI: "machine.openshift.io",
				MachineNamespace: "openshift-machine-api",
			},
			[]string{Publisher, Worker, Webhook, Auditor},
			[]string{
				"--set", "rbac.proxy=true,webhook.enabled=true,nats.url=nats://a", "--set-file",
				"policy=../docs/policies/okd.yaml",
			},
		},
		{
			Options{Namespace: "okd", KubeletCA: "openshift-config-managed/csr-controller-ca", OKD: true},
			[]string{AllInOne, Auditor, Post},
			[]string{"--api-versions", "config.openshift.io/v1", "--set", "post.url=https://sink.example"},
		},
	} {
		var expected, actual []string
		for _, name := range c.accounts {
			for _, o := range sample.Must(sample.Must(NewRegistry(c.options)).LookupAccount(name)).BuildObjects() {
				expected = append(expected, fmt.Sprint(o.String(), o.Metadata.Labels, o.FormatGrants()))
			}
		}
		for document := range strings.SplitSeq(renderChart(t, c.options.Namespace, c.flags...), "\n---") {
			var o Object
			if err := yaml.Unmarshal([]byte(document), &o); err != nil {
				t.Fatal(err)
			}
			if o.Kind == rbacv1.ServiceAccountKind || strings.Contains(o.Kind, "Role") {
				actual = append(actual, fmt.Sprint(o.String(), o.Metadata.Labels, o.FormatGrants()))
			}
		}
		slices.Sort(expected)
		slices.Sort(actual)
		if !slices.Equal(expected, actual) {
			t.Errorf("helm template %v: expected objects:\n%s\nactual objects:\n%s", c.flags,
				strings.Join(expected, "\n"), strings.Join(actual, "\n"))
		}
	}
}

func TestChartRejectsInvalidValues(t *testing.T) {
	for _, value := range []string{"storage=disk", "webhook.enable=true", "nats.workers=0", "recordSize=lots"} {
		if out, err := runCommand(t, "helm", "template", "chart", "--set", value); err == nil ||
			!strings.Contains(out, "schema") {
			t.Errorf("--set %s: expected a schema error, got %v: %s", value, err, out)
		}
	}
}
