package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
)

type composeService struct {
	Image       string
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Type, Source, Target string }
}

// buildCommand returns the service's command and environment, with each container path replaced by its mount source.
func (s composeService) buildCommand(w *testEnv) harness.Command {
	var paths []string
	for _, v := range s.Volumes {
		if v.Type == "volume" {
			v.Source = w.Path("volume-" + v.Source)
		}
		paths = append(paths, v.Target, v.Source)
	}
	toHostPaths := strings.NewReplacer(paths...)
	c := harness.NewCommand(harness.GetBinaryPath())
	if strings.HasPrefix(s.Image, "nats:") {
		c = harness.NewCommand(harness.GetBuildPath("nats-server"))
	}
	for _, arg := range s.Command {
		c = c.WithArgs(toHostPaths.Replace(arg))
	}
	for name, value := range s.Environment {
		c.Env = append(c.Env, name+"="+toHostPaths.Replace(value))
	}
	return c
}

func TestComposeServicesRunAsProcesses(t *testing.T) {
	requireSupport(t, errors.Join(harness.CheckPrograms("docker-compose", "openssl"), harness.CheckIsolation()))
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		harness.CheckError(os.Symlink(filepath.Join(harness.FindRepoRoot(), "deploy"), w.Path("deploy")))
		w.WriteFile("docker-compose.yaml",
			string(harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(), "docker-compose.yaml")))))
		w.RunCommand(harness.Command{
			Args: []string{"deploy/compose/setup.sh"},
			Env:  []string{"KUBECONFIG=" + w.WriteAccountKubeconfig(deploy.Worker)},
		})
		var project struct{ Services map[string]composeService }
		harness.CheckError(json.Unmarshal(
			[]byte(w.RunCommand(harness.NewCommand("docker-compose", "config", "--format", "json"))), &project))
		w.AppendHosts("127.0.1.1 nats-1\n127.0.1.2 nats-2\n127.0.1.3 nats-3\n")
		start := func(name string) *harness.Process {
			return w.StartProcess(name, project.Services[name].buildCommand(w))
		}

		servers := map[string]*harness.Process{}
		for _, name := range []string{"nats-1", "nats-2", "nats-3"} {
			servers[name] = start(name)
		}
		for _, server := range servers {
			server.WaitForLog("Server is ready")
		}
		w.StartControllers("csrsigning")
		first := start("worker")
		first.WaitForLog(`"started"`)
		start("publisher")
		consumer := start("audit")
		w.audit = project.Services["audit"].buildCommand(w)
		w.audit.Args = []string{harness.GetBinaryPath(), "audit"}

		connect := func(user string) *nats.Conn {
			password := project.Services["nats-1"].Environment[strings.ToUpper(user)+"_PASSWORD"]
			conn := harness.Must(nats.Connect("tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222",
				nats.RootCAs(w.Path(".compose/ca.crt")),
				nats.UserInfo(user, password), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
			w.AddCleanup(conn.Close)
			return conn
		}
		info := harness.Must(harness.Must(jetstream.New(connect("admin"))).Stream(w.Ctx, "OUTCOMES")).CachedInfo()
		assertEqual(t, "replicas", info.Config.Replicas, 3)

		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		w.generateLoad(fakeKubelet, 0, 60, func() { start("worker"); start("worker") })
		w.generateLoad(fakeKubelet, 60, 60, func() { assertEqual(t, "exit code of a stopped worker", first.Stop(), 0) })
		w.generateLoad(fakeKubelet, 120, 60, servers[info.Cluster.Leader].Kill)
		w.waitForInvariants(false)
		var export string
		w.WaitUntil("the audit consumer to print each outcome once", func() bool {
			export = w.RunCommand(w.audit.WithArgs("-o", "json")) // a slow kubelet check can add an outcome
			return filterCloudEvents(consumer.ReadLog()) == export
		})
		w.assertReadOnlyAccess(connect("auditor"), export)

		wrongPassword := w.audit
		wrongPassword.Env = append(wrongPassword.Env[:len(wrongPassword.Env):len(wrongPassword.Env)],
			"NATS_PASSWORD=wrong")
		w.assertError(wrongPassword, "--nats-user")
		asAuditor := w.audit
		asAuditor.Args = []string{
			harness.GetBinaryPath(), "worker", "--kubeconfig", w.WriteAccountKubeconfig(deploy.Worker), "--nats-prefix",
			"other",
		}
		w.assertExit(2, asAuditor, "Permissions Violation")
	})
}

func filterCloudEvents(log string) (lines string) {
	for line := range strings.Lines(log) {
		if strings.HasPrefix(line, `{"specversion"`) {
			lines += line
		}
	}
	return lines
}
