package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
)

const (
	prometheusAddress = "127.0.0.1:9090"
	prometheusConfig  = `global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
- job_name: countersign
  static_configs: [{targets: ["127.0.0.1:9764"]}]
`
)

// testChurnRaisesNoAlert joins ten nodes with kubeadm's shared token, and then deletes them.
func testChurnRaisesNoAlert(e *kubeadmEnv) {
	const nodeCount = 10
	requireSupport(e.t, harness.CheckPrograms("prometheus"))
	e.startPrometheus()
	defer e.TryCommand(e.kubeadm.ControlPlane.NewShellCommand("curl -sX POST " + prometheusAddress + "/-/quit"))

	join := e.kubeadm.CreateJoinCommand()
	hostNumbers := make([]int, nodeCount)
	for i := range hostNumbers {
		hostNumbers[i] = e.kubeadm.AllocateHostNumber()
	}
	harness.RunParallel(nodeCount, 5, func(i int) {
		m := e.kubeadm.JoinNode(fmt.Sprint("churn-", i), hostNumbers[i], join)
		e.waitForOutcome(events.Verified, m.Name, events.Serving)
		m.Destroy()
		e.RunCommand(e.NewKubectl("delete", "node", m.Name))
	})

	e.waitForSeries(fmt.Sprintf(`countersign_certificate_problems{problem="NodeGone"} == %d`, 2*nodeCount), 1)
	certs := e.assertExit(0, e.newAdminCommand("certs"), fmt.Sprintf("deleted Nodes: %d", 2*nodeCount))
	assertEqual(e.t, "rows of deleted Nodes", strings.Count(certs.Stdout, "churn-"), 0)
	assertEqual(e.t, "rows with --problem NodeGone",
		len(runJSON[[]certificateRow](e.testEnv, 0, e.newAdminCommand("certs", "--problem", "NodeGone"))), 2*nodeCount)
	e.assertExit(0, e.newAdminCommand("check"))

	e.waitForSeries("ALERTS", 0)
	e.waitForSeries(`max_over_time(ALERTS{alertstate="firing"}[1h])`, 0)
	rules := e.getPrometheusAPI("rules")
	assertEqual(e.t, "healthy rules", strings.Count(rules, `"health":"ok"`),
		strings.Count(readFile(getAlertsPath()), "- alert:"))
}

func getAlertsPath() string {
	return filepath.Join(harness.FindRepoRoot(), "deploy", "monitoring", "alerts.yaml")
}

// startPrometheus runs Prometheus with the shipped rules on the control-plane machine, because the service listens on
// that machine's loopback address.
func (e *kubeadmEnv) startPrometheus() {
	config := e.WriteFile("prometheus.yaml", fmt.Sprintf(prometheusConfig, getAlertsPath()))
	e.StartProcess("prometheus", e.kubeadm.ControlPlane.NewShellCommand("exec prometheus --web.enable-lifecycle "+
		"--web.listen-address "+prometheusAddress+" --config.file "+config+" --storage.tsdb.path "+e.Path("tsdb")))
	e.waitForSeries("countersign_can_approve == 1", 1)
}

func (e *kubeadmEnv) getPrometheusAPI(endpoint string, curlArgs ...string) string {
	return e.RunCommand(e.kubeadm.ControlPlane.NewShellCommand(`curl -sSf -G "$@"`).
		WithArgs("bash", prometheusAddress+"/api/v1/"+endpoint).WithArgs(curlArgs...))
}

// waitForSeries waits until the PromQL query returns the expected number of series.
func (e *kubeadmEnv) waitForSeries(query string, expected int) {
	e.WaitFor(fmt.Sprintf("%d series of %s", expected, query), func() error {
		body := e.getPrometheusAPI("query", "--data-urlencode", "query="+query)
		var response struct {
			Data struct{ Result []json.RawMessage }
		}
		harness.CheckError(json.Unmarshal([]byte(body), &response))
		if len(response.Data.Result) != expected {
			return fmt.Errorf("actual response %s", body)
		}
		return nil
	})
}
