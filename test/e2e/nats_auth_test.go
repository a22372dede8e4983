package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/countersign/countersign/test/harness"
)

func TestNATSClientSupportsAllAuthMethods(t *testing.T) {
	runWithHarness(t, func(r *harness.Harness) {
		w := &testEnv{Cluster: &harness.Cluster{Harness: r}, t: t}
		user := harness.Must(nkeys.CreateUser())
		account := harness.Must(nkeys.CreateAccount())
		operator := harness.Must(nkeys.CreateOperator())
		system := harness.Must(harness.Must(nkeys.CreateAccount()).PublicKey())
		accountClaims := jwt.NewAccountClaims(harness.Must(account.PublicKey()))
		accountClaims.Limits.DiskStorage = -1
		userJWT := harness.Must(jwt.NewUserClaims(harness.Must(user.PublicKey())).Encode(account))
		ca := r.NewCA("ca")
		server := ca.IssueCertificate("server", pkix.Name{}, "127.0.0.1")
		client := ca.IssueCertificate("client", pkix.Name{CommonName: "c"})
		for config, flags := range map[string][]string{
			"authorization {token: sesame}": {"--nats-token", "sesame"},
			fmt.Sprintf("authorization {users: [{nkey: %s}]}",
				harness.Must(user.PublicKey())): {"--nats-nkey",
				r.WriteFile("seed", string(harness.Must(user.Seed())))},
			fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, verify: true}", server.Cert, server.Key,
				ca.Cert): {"--nats-ca", ca.Cert, "--nats-cert", client.Cert, "--nats-key", client.Key},
			fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%s: %s, %s: %s}",
				harness.Must(jwt.NewOperatorClaims(harness.Must(operator.PublicKey())).Encode(operator)), system,
				accountClaims.Subject, harness.Must(accountClaims.Encode(operator)), system,
				harness.Must(jwt.NewAccountClaims(system).Encode(operator)),
			): {
				"--nats-creds",
				r.WriteFile("creds", string(harness.Must(jwt.FormatUserConfig(userJWT, harness.Must(user.Seed()))))),
			},
		} {
			address := harness.AllocateAddress()
			file := r.WriteFile(address+".conf",
				fmt.Sprintf("listen: %s\njetstream {store_dir: %q}\n%s\n", address, r.Path(address), config))
			r.StartProcess("nats", harness.NewCommand(harness.GetBuildPath("nats-server"), "-c",
				file)).WaitForLog("Server is ready")
			audit := harness.NewCountersignCommand("", "audit", "--nats-url", address)
			w.assertError(audit.WithArgs(flags...), "OUTCOMES")
			// Only an authenticated client can detect the missing stream.
			if strings.Contains(w.assertExit(2, audit, address).Stderr, "OUTCOMES") {
				t.Errorf("connected to NATS without %s", flags[0])
			}
		}
	})
}
