package kube

import (
	"context"
	"io"
	"net/http"

	authzv1 "k8s.io/api/authorization/v1"
)

const maxKubeletBodyBytes = 64 << 10

// GetKubeletPath gets path from a kubelet through the API server's node proxy. The response is untrusted: redirects are
// not followed, the body is truncated, and the headers do not update the API server's state.
func (c *Client) GetKubeletPath(ctx context.Context, node, path string) (status int, body []byte, err error) {
	address := c.REST().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix(path).URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return 0, nil, err
	}
	response, err := c.proxyClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxKubeletBodyBytes))
	return response.StatusCode, body, err
}

// CanProxyNodes reports whether the client is authorized to get nodes/proxy, which GetKubeletPath requires.
func (c *Client) CanProxyNodes(ctx context.Context) (bool, error) {
	return c.IsAuthorized(ctx, authzv1.ResourceAttributes{Verb: "get", Resource: "nodes", Subresource: "proxy"})
}
