package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/countersign/countersign/events/kube"
)

var errNoPublishedEndpoint = errors.New("ConfigMap kube-public/cluster-info does not exist or has no server URL")

// hostPattern matches a DNS name or an IP address. url.Parse also accepts shell metacharacters in a host, which must
// not reach the join command.
var hostPattern = regexp.MustCompile(`^[A-Za-z0-9._:-]+$`)

// ParseServerURL parses and validates an API server URL.
func ParseServerURL(rawURL string) (*url.URL, error) {
	serverURL, err := url.Parse(rawURL)
	if err != nil || serverURL.Scheme != "https" || !hostPattern.MatchString(serverURL.Hostname()) {
		return nil, fmt.Errorf("invalid API server URL %q: expected https://HOST:PORT", rawURL)
	}
	return serverURL, nil
}

// getPublishedCluster returns the API server URL and the CA that the cluster publishes for joining nodes, or
// errNoPublishedEndpoint.
func getPublishedCluster(ctx context.Context, client *kube.Client) (*clientcmdapi.Cluster, error) {
	clusterInfo, err := client.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errNoPublishedEndpoint
	} else if err != nil {
		return nil, fmt.Errorf("get ConfigMap kube-public/cluster-info: %w", client.WrapError(err))
	}
	config, err := clientcmd.Load([]byte(clusterInfo.Data["kubeconfig"]))
	if err != nil {
		return nil, fmt.Errorf("parse the kubeconfig in ConfigMap kube-public/cluster-info: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(config.Clusters)) {
		cluster := config.Clusters[name]
		if cluster.Server == "" {
			continue
		}
		if _, err := ParseServerURL(cluster.Server); err != nil {
			return nil, fmt.Errorf("ConfigMap kube-public/cluster-info: %w", err)
		}
		// Other fields, such as proxy-url or insecure-skip-tls-verify, are not copied to the node.
		return &clientcmdapi.Cluster{
			Server: cluster.Server, CertificateAuthorityData: cluster.CertificateAuthorityData,
		}, nil
	}
	return nil, errNoPublishedEndpoint
}
