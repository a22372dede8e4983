package kube_test

import (
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
)

func TestPlatformDetectsAKSFromServerCertificate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		for name, expected := range map[string]events.Platform{
			"demo-1a2b.hcp.westeurope.azmk8s.io": events.AKS,
			"api.notazmk8s.io":                   "",
			"api.azmk8s.io.example.com":          "",
		} {
			c.SetAPIServerNames("kubernetes", name)
			if actual, err := c.NewClient(nil).DetectPlatform(t.Context()); err != nil || actual != expected {
				t.Errorf("%s: platform is %q (error %v), expected %q", name, actual, err, expected)
			}
		}
	})
}
