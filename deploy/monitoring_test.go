package deploy

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/test/generated"
	"github.com/countersign/countersign/test/sample"
)

func TestAlertRulesPassPromtoolTests(t *testing.T) {
	if out, err := runCommand(t, "promtool", "test", "rules", "monitoring/alerts_test.yaml"); err != nil {
		t.Error(err, out)
	}
}

// The chart has copies of these files because templates can read only the chart's directory.
func TestGeneratedChartMonitoring(t *testing.T) {
	generated.CheckFile(t, "chart/files/alerts.yaml",
		append([]byte("# Generated from deploy/monitoring by make generate.\n"),
			sample.Must(os.ReadFile("monitoring/alerts.yaml"))...))
	var dashboard bytes.Buffer
	if err := json.Compact(&dashboard, sample.Must(os.ReadFile("monitoring/dashboard.json"))); err != nil {
		t.Fatal(err)
	}
	generated.CheckFile(t, "chart/files/dashboard.json", dashboard.Bytes())
}

func TestAlertsHaveRunbookAndTest(t *testing.T) {
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct {
					RunbookURL string `json:"runbook_url"`
				}
			}
		}
	}
	if err := yaml.Unmarshal(sample.Must(os.ReadFile("monitoring/alerts.yaml")), &rules); err != nil {
		t.Fatal(err)
	}
	runbooks := string(sample.Must(os.ReadFile("../docs/alerts.md")))
	tests := string(sample.Must(os.ReadFile("monitoring/alerts_test.yaml")))
	alerts := rules.Groups[0].Rules
	if count := strings.Count(runbooks, "\n## "); count != len(alerts) {
		t.Errorf("docs/alerts.md has %d sections, expected %d", count, len(alerts))
	}
	for _, rule := range alerts {
		if !strings.HasSuffix(rule.Annotations.RunbookURL, "/docs/alerts.md#"+strings.ToLower(rule.Alert)) ||
			!strings.Contains(runbooks, "\n## "+rule.Alert+"\n") {
			t.Errorf("%s has runbook_url %q, expected its section in docs/alerts.md", rule.Alert,
				rule.Annotations.RunbookURL)
		}
		if !strings.Contains(tests, "- alertname: "+rule.Alert+"\n") {
			t.Errorf("alerts_test.yaml has no test in which %s fires", rule.Alert)
		}
	}
}

func TestDashboardFiltersEveryMetricByCluster(t *testing.T) {
	dashboard := string(sample.Must(os.ReadFile("monitoring/dashboard.json")))
	queries := regexp.MustCompile(`"expr": .*`).FindAllString(dashboard, -1)
	if len(queries) == 0 {
		t.Error("the dashboard has no query")
	}
	for _, query := range queries {
		if strings.Count(query, "countersign_") != strings.Count(query, `cluster=~\"$cluster\"`) {
			t.Errorf("a metric has no cluster selector in %s", query)
		}
	}
}

func TestChartRendersAlertsAndDashboard(t *testing.T) {
	out := renderChart(t, "kube-system",
		"--set", "metrics.rules=true,metrics.dashboard=true")
	for _, expected := range []string{"    - alert: CountersignCannotApprove", "{{ $labels.node }}",
		`grafana_dashboard: "1"`} {
		if !strings.Contains(out, expected) {
			t.Errorf("expected %q in the rendered chart:\n%s", expected, out)
		}
	}
}
