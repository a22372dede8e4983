// Package kube provides the API client and the informers that publishers and workers share. The informers cache only
// the fields that a decision or a check reads.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Options selects the API server. The zero value selects kubectl's current context, or the in-cluster configuration.
type Options struct {
	Kubeconfig, Context string
	UserAgent           string
}

// Client is a client of one API server.
type Client struct {
	resourceClients
	serverState

	// Config can be used to create other clients of the same server.
	Config *rest.Config
	// Namespace is the namespace of the kubeconfig's context.
	Namespace string
	// proxyClient is for responses that the API server proxies, which must not update serverState.
	proxyClient *http.Client
	// unpooledClient shares no connection with the other clients.
	unpooledClient *http.Client
}

// Connect loads the kubeconfig and creates a client. It sends no request.
func Connect(o Options) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	rules.WarnIfAllMissing = false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.Context}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no kubeconfig at %v: pass --kubeconfig or set KUBECONFIG", rules.GetLoadingPrecedence())
	} else if err != nil {
		return nil, fmt.Errorf("load kubeconfig: %w", err)
	}
	config.UserAgent = o.UserAgent
	c, err := NewClient(config)
	if err == nil {
		c.Namespace, _, err = loader.Namespace()
	}
	return c, err
}

// NewClient creates a client from a loaded configuration.
func NewClient(config *rest.Config) (*Client, error) {
	c := &Client{Config: rest.CopyConfig(config)}
	if err := c.initClients(); err != nil {
		return nil, fmt.Errorf("create a client for %s from the kubeconfig: %w", config.Host, err)
	}
	return c, nil
}

func (c *Client) initClients() (err error) {
	c.Config.QPS = -1 // observingTransport limits concurrency, and API Priority and Fairness limits the rate
	c.Config.DisableCompression = true
	c.Config.WarningHandler = rest.NoWarnings{} // the webhook's warnings would duplicate this process's output
	c.Config.UserAgent = cmp.Or(c.Config.UserAgent, rest.DefaultKubernetesUserAgent())
	if c.proxyClient, err = newHTTPClient(c.Config); err != nil {
		return err
	}
	unpooled := rest.CopyConfig(c.Config)
	unpooled.Dial = new(net.Dialer).DialContext // client-go does not share a transport that has a custom dialer
	if c.unpooledClient, err = newHTTPClient(unpooled); err != nil {
		return err
	}
	c.resourceClients, err = newResourceClients(c.Config, &http.Client{
		Transport: newObservingTransport(c.proxyClient.Transport, &c.serverState), CheckRedirect: rejectRedirect,
	})
	return err
}

func newHTTPClient(config *rest.Config) (*http.Client, error) {
	transport, err := rest.TransportFor(config)
	return &http.Client{Transport: transport, CheckRedirect: rejectRedirect}, err
}

// rejectRedirect prevents a credential leak: client-go adds the credentials to every request, whatever its host.
func rejectRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// connectTimeout limits a command's first request, and the setup of a port-forward.
const connectTimeout = 10 * time.Second

// GetUsername returns the username that the API server authenticates the client as. Commands call it first, so its
// error identifies an unreachable server or invalid credentials.
func (c *Client) GetUsername(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	reviews := newTypedClient[authnv1.SelfSubjectReview](c.groups[authnv1.GroupName], "selfsubjectreviews", "")
	review, err := reviews.Create(ctx, &authnv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", c.WrapError(err)
	}
	return review.Status.UserInfo.Username, nil
}

// GetClusterID returns the UID of the kube-system namespace, which is constant for the lifetime of the cluster.
func (c *Client) GetClusterID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	namespaces := newTypedClient[corev1.Namespace](c.REST(), "namespaces", "")
	namespace, err := namespaces.Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", c.WrapError(err)
	}
	return string(namespace.UID), nil
}

// WrapError adds the API server's address to a connection or authentication error, and returns other errors unchanged.
func (c *Client) WrapError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("connect to the API server at %s: %w", c.Config.Host, urlErr.Err)
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the API server at %s rejected the credentials: check the kubeconfig", c.Config.Host)
	}
	return err
}
