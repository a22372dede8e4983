package e2e

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
)

func TestWebhookRotatesCertificate(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		serviceAddress := harness.AllocateAddress()
		ports := []string{harness.AllocateAddress(), harness.AllocateAddress(), harness.AllocateAddress()}
		command := w.NewCommandAs(deploy.Webhook, "webhook", "--url", "https://"+serviceAddress, "--cert-lifetime",
			"15s")
		var replicas []*harness.Process
		for _, port := range ports {
			replicas = append(replicas, w.StartProcess("webhook", command.WithArgs("--bind", port)))
		}
		// The webhook URL routes to one replica at a time.
		var proxy *harness.Proxy
		routeToReplica := func(i int) {
			if proxy != nil {
				proxy.Close()
			}
			proxy = w.NewProxyAt(serviceAddress, ports[i], 0)
			waitForWebhook(w)
		}
		for i := range ports {
			routeToReplica(i)
			replicas[i].WaitForLog(`"result":"refused"`)
		}

		// Reviews and new TLS connections must succeed during renewals and after the Secret is deleted.
		var stop atomic.Bool
		failures := make(chan error, 1)
		go func() {
			var err error
			for err == nil && !stop.Load() {
				err = checkWebhookRejects(w)
				if err == nil {
					err = verifyHandshakes(w, ports)
				}
			}
			failures <- err
		}()
		ca := string(getWebhookSecret(w).Data["ca.crt"])
		w.WaitUntil("two renewals", func() bool { return strings.Count(replicas[0].ReadLog(), `"serial":`) >= 3 })
		w.RunCommand(w.NewKubectl("-n", "kube-system", "delete", "secret", deploy.WebhookName))
		w.WaitUntil("the Secret to be recreated", func() bool {
			return string(getWebhookSecret(w).Data["ca.crt"]) == ca
		})
		stop.Store(true)
		harness.CheckError(<-failures)

		configurations := w.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
		drifted := harness.Must(configurations.Get(w.Ctx, deploy.WebhookName, metav1.GetOptions{}))
		drifted.Webhooks[0].FailurePolicy = new(registrationv1.Fail)
		harness.Must(configurations.Update(w.Ctx, drifted, metav1.UpdateOptions{}))
		w.WaitUntil("the drift to be repaired", func() bool {
			return *harness.Must(configurations.Get(w.Ctx, deploy.WebhookName,
				metav1.GetOptions{})).Webhooks[0].FailurePolicy == registrationv1.Ignore
		})

		// A user-provided certificate is served without a restart, and a missing tls.key is logged.
		customCA := w.NewCA("own")
		pair := customCA.IssueCertificate("own-serving", pkix.Name{}, "127.0.0.1")
		replaceSecretData := func(files map[string]string) {
			w.WaitFor("the Secret's update", func() error {
				secret := getWebhookSecret(w)
				secret.Data = map[string][]byte{}
				for key, file := range files {
					secret.Data[key] = harness.Must(os.ReadFile(file))
				}
				_, err := w.Admin.CoreV1().Secrets("kube-system").Update(w.Ctx, secret, metav1.UpdateOptions{})
				return err
			})
		}
		replaceSecretData(map[string]string{"ca.crt": customCA.Cert, "tls.crt": pair.Cert})
		replicas[0].WaitForLog("tls.key")
		replaceSecretData(map[string]string{"ca.crt": customCA.Cert, "tls.crt": pair.Cert, "tls.key": pair.Key})
		replicas[1].WaitForLog(harness.Must(cert.CertsFromFile(pair.Cert))[0].SerialNumber.Text(16))
		routeToReplica(1)

		for _, replica := range replicas {
			replica.Kill()
		}
		w.startKubeadmControllers()
		w.StartService("run")
		host.StartKubelet()
		w.assertNodeJoins(host, events.ProbeTLS)
	})
}

// verifyHandshakes verifies the certificate at each address against the registered caBundle, on a new connection.
func verifyHandshakes(w *testEnv, addresses []string) error {
	return harness.CatchFailure(func() {
		configuration := harness.Must(w.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(w.Ctx,
			deploy.WebhookName, metav1.GetOptions{}))
		roots := harness.Must(cert.NewPoolFromBytes(configuration.Webhooks[0].ClientConfig.CABundle))
		for _, address := range addresses {
			harness.CheckError(harness.Must(tls.Dial("tcp", address,
				&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12})).Close())
		}
		time.Sleep(20 * time.Millisecond) // limits the connection rate
	})
}
