package harness

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"k8s.io/client-go/util/cert"
)

// Registry is a real container registry, with TLS.
type Registry struct {
	Address string
	// TrustEnv is the NAME=VALUE environment entry that makes a program trust the registry's CA.
	TrustEnv string

	harness   *Harness
	transport http.RoundTripper
}

func (r *Harness) newRegistry(host string) *Registry {
	ca := r.NewCA("registry/ca")
	pair := ca.IssueCertificate("registry/server", pkix.Name{CommonName: "registry"}, host)
	registry := &Registry{Address: host + ":5000", TrustEnv: "SSL_CERT_FILE=" + ca.Cert, harness: r}
	registry.transport = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: Must(cert.NewPool(ca.Cert)), MinVersion: tls.VersionTLS12},
	}
	r.StartProcess("registry", NewCommand("docker-registry", "serve", r.WriteFile("registry/config.yaml", fmt.Sprintf(
		"{version: 0.1, storage: {filesystem: {rootdirectory: %s}}, http: {addr: %q, tls: {certificate: %s, key: %s}}}",
		r.Path("registry", "data"), registry.Address, pair.Cert, pair.Key)))).WaitForLog("listening on")
	return registry
}

// PushImage uploads image under reference, which is NAME:TAG.
func (r *Registry) PushImage(reference string, image v1.Image) {
	CheckError(remote.Write(Must(name.NewTag(r.Address+"/"+reference)), image, remote.WithTransport(r.transport)))
}

// FetchIndex fetches the index manifest of a multi-architecture image.
func (r *Registry) FetchIndex(reference string) *v1.IndexManifest {
	return Must(Must(remote.Index(Must(name.NewTag(r.Address+"/"+reference)),
		remote.WithTransport(r.transport))).IndexManifest())
}

var libraryPath = regexp.MustCompile(`/\S+`)

// pushPrograms builds and uploads an image with these host programs and their shared libraries.
func (r *Registry) pushPrograms(reference string, programs ...string) {
	archive := r.harness.Path("registry", filepath.Base(programs[0])+".tar")
	pack := NewCommand("tar", "--create", "--dereference", "--hard-dereference", "--file", archive,
		"--transform", `s,.*/s\?bin/,usr/local/bin/,`, "--transform",
		`s,.*/\(lib[^/]*\)$,usr/lib/\1,`).WithArgs(Must(filepath.Glob("/lib*/ld-linux*"))...)
	for _, program := range programs {
		path := Must(exec.LookPath(program))
		pack = pack.WithArgs(path).WithArgs(
			libraryPath.FindAllString(r.harness.TryCommand(NewCommand("ldd", path)).Stdout,
				-1)...)
	}
	r.harness.RunCommand(pack)
	base := Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{filepath.Base(programs[0])}, Env: []string{"PATH=/usr/local/bin"}},
	}))
	layer := Must(tarball.LayerFromFile(archive, tarball.WithCompressionLevel(0)))
	r.PushImage(reference, Must(mutate.AppendLayers(base, layer)))
	CheckError(os.Remove(archive))
}
